"""Checks a job's sweep, and runs a sweep file of Weights & Biases that names its own program."""

import shlex

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.core.yaml_file import read_yaml
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.job_file import is_job_file
from cuda_farm.report.objective import likely_objectives
from cuda_farm.report.wording import choice_text
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep, read_sweep
from cuda_farm.spec.sweep_checks import check_sweep
from cuda_farm.spec.wandb_file import VARIABLE_MACRO, is_wandb_sweep


def running_a_sweep_file(spec: RunSpec) -> RunSpec:
    """Any other spec is returned as it is."""
    path = user_path(spec.what).absolute()
    if not (is_job_file(spec.what) and is_wandb_sweep(read_yaml(path).data)):
        return spec
    if spec.sweep_file:
        raise FarmError(f"{spec.what} is a sweep file, and --sweep gives another. Keep one.")
    run = read_sweep(path).passing.wandb
    if not (run and run.start) or VARIABLE_MACRO.search(" ".join(run.start)):
        raise FarmError(
            f"{path} doesn't say what to run. Add `program: train.py` to it, or run: "
            f"cuda-farm run train.py --sweep {shlex.quote(spec.what)}"
        )
    # The agent runs in the current folder, but the file is often named from elsewhere.
    scripts = [word for word in run.start if word.endswith((".py", ".sh"))][:1]
    folders = (spec.folder, path.parent.resolve())
    folder = next((f for f in folders if all((f / name).is_file() for name in scripts)), None)
    if folder is None:
        raise FarmError(
            f"{path}: {scripts[0]} is neither here nor beside the file. Check the path."
        )
    return spec.updated(
        what="",
        typed_command=run.start,
        folder=folder,
        **{"job_name": run.name} if run.name and not spec.job_name else {},
        sweep_file=path,
    )


def checked_sweep(spec: RunSpec, *, emit: Emit) -> Sweep:
    sweep = read_sweep(spec.sweep_file)
    check_sweep(spec, sweep)
    likely = likely_objectives({**sweep.metrics, **spec.metrics})
    if likely[1:] and sweep.trials[1:] and not (sweep.metric or spec.resume or spec.each):
        raise FarmError(
            f"{spec.sweep_file}: {choice_text(likely, is_wandb=bool(sweep.passing.wandb))}"
        )
    for note in sweep.notes:
        emit(Notice(note))
    start = list(sweep.passing.wandb.start) if sweep.passing.wandb else []
    if start and spec.command and list(spec.command[: len(start)]) != start:
        emit(
            Notice(f"The sweep file would run `{shlex.join(start)}`. What you typed runs instead.")
        )
    return sweep
