"""Plans what a spec asks for, as one run or as a pipeline."""

from collections.abc import Callable
from pathlib import Path

from cuda_farm.core.errors import BadSetting
from cuda_farm.jobs.events import Emit
from cuda_farm.jobs.planning.asked import merge_sources
from cuda_farm.jobs.planning.job_file import is_job_file, read_job_file
from cuda_farm.jobs.planning.pipeline.asked import AskedPipeline, ResolveName, find_pipeline
from cuda_farm.jobs.planning.pipeline.plan import PipelineSite, plan_pipeline
from cuda_farm.jobs.planning.plan import Plan, make_plan
from cuda_farm.jobs.planning.sweeps import running_a_sweep_file
from cuda_farm.jobs.planning.uploads.code_folder import Upload
from cuda_farm.spec.run_spec import OPTIONS, RunSpec


def as_typed(source: str, folder: Path) -> str:
    return source


def plan_job(
    typed: RunSpec,
    site: PipelineSite,
    emit: Emit,
    *,
    upload: Upload | None = None,
    agrees: Callable[[str], bool] = lambda _: False,
    resolve: ResolveName = as_typed,
    is_dry_run: bool = False,
) -> Plan:
    """The keywords are those of `make_plan`. `resolve` is for the data of a pipeline's steps."""
    earlier = site.earlier_run(typed.resume) if typed.resume else None
    if found := find_pipeline(typed, earlier, emit):
        file, before = found
        pipeline = AskedPipeline(file, typed, site, earlier=earlier, before=before, resolve=resolve)
        return plan_pipeline(pipeline, site, emit, agrees=agrees, is_dry_run=is_dry_run)
    try:
        asked = merge_sources(typed, site, emit, earlier)
        return make_plan(asked, site, emit, upload=upload, agrees=agrees, is_dry_run=is_dry_run)
    except BadSetting as error:
        if is_job_file(running_a_sweep_file(typed).what):
            file = read_job_file(typed.what)
            if error.key[:1] in file.yaml.lines and not _is_typed(error.key, typed):
                raise file.error(str(error), *error.key) from None
        raise


def _is_typed(key: tuple[str, ...], typed: RunSpec) -> bool:
    value = getattr(typed, OPTIONS[key[0]].name)
    return key[1] in value if key[1:] else bool(value)
