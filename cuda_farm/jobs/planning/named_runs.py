"""Replaces the runs' names in `--resume` and `--data` by their IDs, before a job is planned."""

import os
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import holds_run
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history.names import Names, NoSuchRun
from cuda_farm.jobs.history.references import job_in
from cuda_farm.jobs.planning.job_file import is_job_file, read_job_file
from cuda_farm.jobs.planning.sweeps import running_a_sweep_file
from cuda_farm.spec.run_spec import RunSpec


def with_names_resolved(spec: RunSpec, names: Names, emit: Emit) -> RunSpec:
    if spec.resume:
        try:
            spec = spec.updated(resume=_resolved(spec.resume, names, emit))
        except NoSuchRun as error:
            raise FarmError(f"--resume {error}") from None

    here = Path.cwd()
    data = {name: with_name_resolved(text, here, names, emit) for name, text in spec.data.items()}
    file = read_job_file(what) if is_job_file(what := running_a_sweep_file(spec).what) else None
    # A pipeline's are resolved for each step, which may have others.
    for name, text in file.spec.data.items() if file and not file.steps else ():
        if file and name not in data:
            found = with_name_resolved(text, file.spec.folder, names, emit)
            data |= {name: found} if found != text else {}
    return spec.updated(data=data) if data else spec


def with_name_resolved(source: str, folder: Path, names: Names, emit: Emit) -> str:
    """For a source of data, whose paths start in `folder`."""
    reference, colon, inside = source.partition(":")
    place = folder / user_path(reference)
    is_path = os.path.exists(folder / user_path(source)) or "://" in source  # noqa: PTH110
    if not reference or is_path or holds_run(place) or job_in(place):
        return source
    try:
        return f"{_resolved(reference, names, emit)}:{inside}"
    except NoSuchRun as error:
        if colon and not place.is_dir():
            raise FarmError(f"--data {error}") from None
        return source  # it is a folder, or was meant to be one


def _resolved(typed: str, names: Names, emit: Emit) -> str:
    if not (found := names.resolve(typed)).startswith((typed.lower(), typed)):
        emit(Notice(f"{typed} is {found}."))
    return found
