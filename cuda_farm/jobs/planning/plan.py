"""A spec, looked up and checked: all that it takes to start the job."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from openjd import model as openjd

from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.output_folders import (
    MAIN_PARAMETER,
    is_free_for,
    set_earlier_results_aside,
)
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning import parameters, preflight
from cuda_farm.jobs.planning.asked import Asked, HasRuns
from cuda_farm.jobs.planning.bundle import RUNTIME_PARAMETER, Bundle
from cuda_farm.jobs.planning.each import with_each
from cuda_farm.jobs.planning.entered_environments import at_home
from cuda_farm.jobs.planning.inputs import (
    Inputs,
    fit_packages,
    gather_inputs,
    without_long,
)
from cuda_farm.jobs.planning.named_data import HasJobFiles
from cuda_farm.jobs.planning.outputs import as_folder_name, direct_outputs, main_output
from cuda_farm.jobs.planning.packages import with_own_environment
from cuda_farm.jobs.planning.placeholders import with_placeholders_checked
from cuda_farm.jobs.planning.placement import Placement
from cuda_farm.jobs.planning.price import RATE, HasPrices, Price, find_price, takes_price
from cuda_farm.jobs.planning.shell_lines import refuse_lost_arguments
from cuda_farm.jobs.planning.slurm.directives import with_directives
from cuda_farm.jobs.planning.sweeps import checked_sweep
from cuda_farm.jobs.planning.uploads.code_folder import Upload
from cuda_farm.jobs.planning.uploads.named_routes import Hosts
from cuda_farm.spec.kinds import assignments
from cuda_farm.spec.notebooks import check_notebook_job
from cuda_farm.spec.run_spec import MAX_WORKERS, MORE_PARAMETERS, STORED_SPEC, RunSpec
from cuda_farm.spec.stored import StoredSpec, stored_spec
from cuda_farm.spec.sweep import Sweep
from cuda_farm.store.store import Store

RUNTIME_RETRIES = 20
LANDMARKS = 12
# The fields that gathering the inputs completes.
_FOUND = ("variables", "work_dir", "commit", "data_from")


class Site(HasRuns, HasJobFiles, HasPrices, Protocol):
    """What planning asks of the place where the job will run."""

    def place(
        self, bundle: Bundle, job: openjd.Job, spec: RunSpec, emit: Emit
    ) -> dict[str, Placement]:
        """Chooses the hosts of each step, and refuses a job that can't run here."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    spec: RunSpec  # with the bundle's defaults
    bundle: Bundle
    values: dict[str, Any]  # of every parameter
    added_parameters: list[parameters.Definition]
    expanded: openjd.JobWithSymbolTables
    job_parameters: openjd.JobParameterValues
    placements: dict[str, Placement]
    price: Price
    sweep: Sweep | None  # None for a bundle that runs no trials
    inputs: Inputs
    earlier: EarlierRun | None
    stored: StoredSpec
    project: Path  # where the paths in `stored` start
    retries: int | None  # None leaves it to the bundle
    typed_secrets: dict[str, str] = field(repr=False)  # only a local run has any
    advice_on_success: str = ""

    @property
    def upload(self) -> Upload | None:
        return self.inputs.upload

    @property
    def trials(self) -> int | None:
        return len(self.sweep.trials) if self.sweep else None

    @property
    def name(self) -> str:
        return str(self.expanded.job.name)

    @property
    def output(self) -> Path | None:
        return main_output(self.bundle, self.values)

    @property
    def workers(self) -> int:
        """How many share the trials."""
        return int(self.values.get("Workers", 1)) if self.trials else 1

    @property
    def continues_in(self) -> Path | None:
        """The resumed run's output folder, if this run takes it over."""
        if not (self.earlier and self.values.get(MAIN_PARAMETER)):
            return None
        folder = Path(self.values[MAIN_PARAMETER])
        if folder.resolve() == self.earlier.folder:
            return folder
        is_of_farm = self.earlier.id.startswith("job-")
        return folder if is_of_farm and is_free_for(folder, job_id=self.earlier.id) else None

    @property
    def parts(self) -> "list[Plan]":
        """Those whose files are sent. A pipeline has one for each step that runs."""
        return [self]

    def copy_earlier_into(self, home: Store, emit: Emit) -> None:
        if self.earlier:
            self.earlier.copy_into(home, emit)

    def price_notices(self) -> Iterator[Notice]:
        return self.price.notices(1 if self.price.is_local else self.workers)

    def remember(self, job_id: str, emit: Emit) -> None:
        """Notes what stays on this machine, and whose the output folder now is."""
        receipts.remember(self.stored["id"], {"project": str(self.project)})
        is_in_store = STORED_SPEC in self.inputs.long_values
        receipts.remember(job_id, None if is_in_store else {"spec": self.stored})
        earlier = {}
        if folder := self.continues_in:
            earlier = receipts.details(folder)  # an older release kept its settings there
            if aside := set_earlier_results_aside(folder):
                emit(Notice(f"The earlier results are now in {aside}."))
        if self.output:
            receipts.remember(self.output, earlier | {"job_id": job_id})


def make_plan(
    asked: Asked,
    site: Site,
    emit: Emit,
    *,
    upload: Upload | None = None,
    agrees: Callable[[str], bool] = lambda _: False,
    is_dry_run: bool = False,
) -> Plan:
    """`upload` is for a build, which chooses its own files. `agrees` asks the user a question.

    The plan of a dry run can't be started: it has no hashes, and no folder is reserved for it.
    """
    bundle, spec = asked.bundle, _with_implied(asked, is_local=site.is_local, emit=emit)
    values = _values(asked, spec, is_local=site.is_local, is_dry_run=is_dry_run, emit=emit)
    has_workers = "workers" in spec.stated
    if bundle.uses_runtime:
        spec = spec.updated(**RunSpec.from_parameters(values).stated)
        sweep = _check_trials(asked, spec, values, emit)
        packages = fit_packages(spec, values, asked, is_local=site.is_local, emit=emit)
    if site.is_local and (conda := asked.spec.as_parameters().get("CondaPackages")):
        emit(Notice(f"A local run uses your own Python, and doesn't install {conda}."))
    short = without_long(values)[0] if bundle.uses_runtime else dict(values)
    expanded, job_parameters = parameters.expand(bundle.template, short)
    placements = site.place(bundle, expanded.job, spec, emit)
    price = find_price(asked, values, placements, site, is_dry_run=is_dry_run, emit=emit)
    inputs = Inputs(upload=upload)
    if bundle.uses_runtime:
        fleets = [fleet for each in placements.values() for fleet in each.fleets]
        hosts = Hosts(
            is_local=site.is_local,
            are_own=bool(fleets) and all(fleet.is_own for fleet in fleets),
            has_image=bool(spec.image),
            agrees=cache(agrees),
            written_by_steps=asked.step.shared if asked.step else None,
        )
        spec, inputs = gather_inputs(
            spec,
            sweep,
            _unhashed(asked) if is_dry_run else asked,
            packages=packages,
            hosts=hosts,
            site=site,
            emit=emit,
        )
        found = RunSpec(**{name: getattr(spec, name) for name in _FOUND}).as_parameters()
        values, long = without_long(values | {n: v for n, v in found.items() if n in values})
        inputs = replace(inputs, long_values={**inputs.long_values, **long})
        if sweep.trials[1:] and "Workers" in values and not has_workers:
            values |= _all_own_workers(placements, len(sweep.trials), emit)
    if "OnSpot" in values and _may_be_taken_back(placements):
        values["OnSpot"] = "true"
    if price.usd_per_hour and takes_price(asked):
        values[RATE] = price.usd_per_hour
    if values != short and not asked.step:  # a pipeline has a template of its own
        expanded, job_parameters = parameters.expand(bundle.template, values)
    if upload:
        emit(Notice(upload.code.describe()))
    project, stored = _to_store(asked, spec, inputs.upload)
    if MORE_PARAMETERS in values:
        more = {STORED_SPEC: json.dumps(stored)}
        more |= at_home(spec).as_parameters() if site.is_local else {}
        inputs = replace(inputs, long_values={**inputs.long_values, **more})
    return Plan(
        spec=spec,
        bundle=bundle,
        values=values,
        added_parameters=asked.added_parameters,
        expanded=expanded,
        job_parameters=job_parameters,
        placements=placements,
        price=price,
        sweep=sweep if bundle.uses_runtime else None,
        inputs=replace(inputs, has_runtime=bundle.takes_runtime and not values[RUNTIME_PARAMETER]),
        earlier=asked.earlier,
        stored=stored,
        project=project,
        typed_secrets=asked.typed_secrets,
        retries=_default_retries(bundle) if spec.retries is None else spec.retries,
    )


def _unhashed(asked: Asked) -> Asked:
    """Files are hashed for MoreParameters, which a dry run needs only to compare a resume."""
    others = {name: each for name, each in asked.definitions.items() if name != MORE_PARAMETERS}
    return asked if asked.earlier or asked.step else replace(asked, definitions=others)


def _with_implied(asked: Asked, *, is_local: bool, emit: Emit) -> RunSpec:
    """These aren't stored, since a resume in another place may need others."""
    spec = asked.spec if asked.spec.job_name else asked.spec.without("job_name")
    if program := asked.program:
        spec = with_directives(spec, program, is_local=is_local, emit=emit)
        spec = spec.updated(job_name=spec.job_name or program.job_name(spec.command))
        if program.file and spec.code_dir != spec.folder and not (program.workdir or spec.resume):
            emit(Notice(f"It runs in {spec.code_dir}. --workdir chooses another folder."))
        spec = with_own_environment(spec, program, is_local=is_local, emit=emit)
    if spec.gpus == 0 and asked.bundle.uses_runtime and "Device" in asked.definitions:
        if spec.device.lower() == "cuda":
            raise FarmError("--gpus 0 asks for no GPU, and Device=cuda for one. Keep one.")
        spec = spec.updated(device="cpu")
        if asked.step:  # it takes a CPU fleet if there is one, and isn't refused without
            spec = spec.without("gpus")
    if not asked.bundle.uses_runtime:
        return spec
    return with_placeholders_checked(
        with_each(spec), steps=asked.step.before if asked.step else None
    )


def _values(
    asked: Asked, spec: RunSpec, *, is_local: bool, is_dry_run: bool, emit: Emit
) -> dict[str, Any]:
    bundle, given, output = asked.bundle, spec.as_parameters(), spec.output
    if asked.earlier and is_local and not output and MAIN_PARAMETER not in given:
        output = asked.earlier.folder
    run_name = asked.program.run_name(asked.spec.command) if asked.program else bundle.name
    run_name = as_folder_name(asked.spec.job_name) or run_name
    outputs = direct_outputs(bundle, given, output, run_name=run_name, reserve=not is_dry_run)
    if spec.output and not outputs:
        emit(Notice(f"{bundle.name} has no output parameter, so --output isn't used."))
    return parameters.resolve(bundle, asked.definitions, given | outputs)


def _check_trials(asked: Asked, spec: RunSpec, values: dict[str, Any], emit: Emit) -> Sweep:
    """Also fits Workers in `values` to their number."""
    if asked.earlier and spec.command:
        emit(Notice(f"Resuming with: {_whole_command(spec)}"))
    sweep = checked_sweep(spec, emit=emit)
    values |= _workers_needed(spec, len(sweep.trials), emit)
    preflight.run_own_checks(asked.bundle, values)
    if spec.code_dir:
        check_notebook_job(spec, sweep, spec.code_dir)
        if spec.typed_command:
            refuse_lost_arguments(spec, sweep)
    return sweep


def _to_store(asked: Asked, found: RunSpec, upload: Upload | None) -> tuple[Path, StoredSpec]:
    spec, project = asked.spec, asked.spec.folder
    kept = (
        "commit",
        "data_from",
        "named_data",
        *(("variables", "from_shell") if found.from_shell else ()),
    )
    spec = spec.updated(**{name: value for name in kept if (value := getattr(found, name))})
    if not asked.program and Path(spec.what).exists():
        spec = spec.updated(what=str(asked.bundle.folder))
    # Another run's outputs go elsewhere.
    flows = {name: each.get("dataFlow", "") for name, each in asked.definitions.items()}
    own = {n: v for n, v in spec.parameters.items() if flows[n] != "OUT" and n != RUNTIME_PARAMETER}
    spec = spec.updated(parameters=own)
    names: list[str] = []
    if asked.program and upload:
        project, names = upload.code.root, landmarks_of(upload.code.sizes)
    return project, stored_spec(spec, bundle=asked.bundle.name, project=project, landmarks=names)


def landmarks_of(paths: Iterable[Path]) -> list[str]:
    files = sorted(set(paths))
    files = [path for path in files if path.suffix in (".py", ".sh", ".ipynb")] or files
    return [path.as_posix() for path in files[:: len(files) // LANDMARKS + 1]]


def _whole_command(spec: RunSpec) -> str:
    line = f"{assignments(spec.variables)} {shlex.join(spec.command)}".strip()
    if spec.on_resume:
        line += f" (and, from a checkpoint: {shlex.join(spec.on_resume)})"
    return line


def _default_retries(bundle: Bundle) -> int | None:
    """The runtime fails a task only for its host's sake, so more retries repeat no mistake."""
    has_own = "deadline:maxRetriesPerTask" in bundle.preset_names
    return RUNTIME_RETRIES if bundle.uses_runtime and not has_own else None


def _workers_needed(spec: RunSpec, trials: int, emit: Emit) -> dict[str, int]:
    if spec.nodes > 1:
        if spec.workers not in (1, spec.nodes):
            raise FarmError("--nodes and --workers both count machines. Keep --nodes.")
        return {"Workers": spec.nodes}
    if spec.workers > 1 and not spec.sweep_file:
        raise FarmError(
            f"--workers {spec.workers}: workers share the trials of a sweep, and there is no "
            "--sweep or --each. To use several GPUs in one run, pass --ranks."
        )
    if spec.workers <= trials:
        return {}
    workers, only = counted(trials, "worker"), counted(trials, "trial")
    emit(Notice(f"Using {workers}, since the sweep has only {only}."))
    return {"Workers": trials}


def _may_be_taken_back(placements: dict[str, Placement]) -> bool:
    fleets = (fleet for each in placements.values() for fleet in each.fleets)
    return any(fleet.market in ("spot", "wait-and-save") for fleet in fleets)


def _all_own_workers(placements: dict[str, Placement], trials: int, emit: Emit) -> dict[str, int]:
    """They cost no more busy than idle, so a sweep takes all that fit its most demanding step."""
    rooms = (
        sum(fleet.record["maxWorkerCount"] for fleet in each.fleets if fleet.is_own)
        for each in placements.values()
    )
    if (workers := min(trials, MAX_WORKERS, min(rooms, default=0))) < 2:
        return {}
    emit(Notice(f"The sweep is spread over {workers} workers. --workers sets another number."))
    return {"Workers": workers}
