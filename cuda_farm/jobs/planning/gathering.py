"""Checks and gathers all that a job on the worker runtime takes along: packages, code and data."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from cuda_farm.core.records import DataFile
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.inputs import Inputs, take_long_values
from cuda_farm.jobs.planning.packages import PACKAGES, check_packages, fitted_conda_packages
from cuda_farm.jobs.planning.parameters import Definition
from cuda_farm.jobs.planning.program import Program
from cuda_farm.jobs.planning.project_files import choose_upload
from cuda_farm.jobs.planning.script import files_out_of_reach
from cuda_farm.jobs.planning.shell_lines import refuse_lost_arguments
from cuda_farm.jobs.planning.values import Given
from cuda_farm.jobs.request import Request
from cuda_farm.spec.notebooks import check_notebook_job
from cuda_farm.spec.settings import DATA_FILES, Settings
from cuda_farm.spec.sweep import read_sweep


class HasJobFiles(Protocol):
    is_local: bool

    def earlier_output(self, source: str) -> tuple[str, dict[str, DataFile]]:
        """For JOB:PATH, the same with the job's whole ID, and where the bucket has its files."""


def gather_inputs(
    request: Request,
    program: Program | None,
    given: Given,
    values: dict[str, Any],
    definitions: Mapping[str, Definition],
    *,
    site: HasJobFiles,
    emit: Emit,
) -> Inputs:
    """Also completes `values` with what it has found."""
    settings, is_current = Settings.of(values), "WorkDir" in definitions
    if settings.extras and site.is_local and given.environment_file and not settings.requirements:
        settings, values["Extras"] = replace(settings, extras=()), ""
    if settings.code_dir:
        sweep = read_sweep(settings.sweep_file)
        check_notebook_job(settings, sweep, settings.code_dir)
        if request.command:
            refuse_lost_arguments(settings, sweep)
    packages = check_packages(
        settings, takes_any_kind=is_current, is_local=site.is_local, emit=emit
    )
    if not site.is_local:
        default = definitions.get(PACKAGES, {}).get("default")
        has_gpu = settings.device != "cpu" and given.gpus != 0
        values |= fitted_conda_packages(values, default, packages, has_gpu=has_gpu)

    upload = choose_upload(
        settings,
        request,
        home=program.home if program else None,
        needed=packages.needed,
        has_work_dir=is_current,
        emit=emit,
    )
    if upload:
        code, work_dir = upload.code, upload.work_dir
        for warning in files_out_of_reach(
            settings.command, code, is_local=site.is_local, work_dir=work_dir
        ):
            emit(Notice(warning, is_warning=True))
        if is_current:
            values["WorkDir"] = work_dir.as_posix()
            values["Commit"] = code.history.label if code.history else ""
    if is_current and (notice := _environment_notice(settings, given, is_local=site.is_local)):
        emit(Notice(notice))

    long_values, data_file = take_long_values(values), None
    if Path(settings.data_from).is_absolute():
        values["DataFrom"], data_file = "", Path(settings.data_from)
    elif settings.data_from:
        values["DataFrom"], files = site.earlier_output(settings.data_from)
        long_values[DATA_FILES] = json.dumps(files)
    return Inputs(upload=upload, long_values=long_values, data_file=data_file)


def _environment_notice(settings: Settings, given: Given, *, is_local: bool) -> str:
    if not (found := given.environment_file) or (is_local and found.suffix == ".txt"):
        return ""
    name = os.path.relpath(found) if found.anchor == Path.cwd().anchor else str(found)
    if found == settings.requirements:
        return f"Packages: from {name}. To choose another file or none, set -p Requirements."
    if given.parameters.get(PACKAGES):
        return ""
    instead = "A local run uses this Python" if is_local else f"{name} isn't used"
    return f"{instead}. To install {name if is_local else 'it'}, add -p Requirements={name}."
