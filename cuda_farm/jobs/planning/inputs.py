"""Checks and gathers all that a job takes along: its code, packages, data and the runtime."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from cuda_farm.core.records import DataFile
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.bundle import RUNTIME_PARAMETER
from cuda_farm.jobs.planning.code_folder import CodeFolder, Upload
from cuda_farm.jobs.planning.packages import PACKAGES, check_packages, fitted_conda_packages
from cuda_farm.jobs.planning.parameters import (
    IN_A_FILE,
    MAX_VALUE_CHARACTERS,
    MAY_BE_LONG,
    Definition,
)
from cuda_farm.jobs.planning.project_files import choose_upload
from cuda_farm.project.locations import ARCHIVE
from cuda_farm.project.worker_archive import build_archive
from cuda_farm.spec.run_spec import DATA_FILES, MORE_PARAMETERS, RunSpec


class HasJobFiles(Protocol):
    is_local: bool

    def earlier_output(self, source: str) -> tuple[str, dict[str, DataFile]]:
        """For JOB:PATH, the same with the job's whole ID, and where the bucket has its files."""


@dataclass(frozen=True, kw_only=True)
class Inputs:
    upload: Upload | None = None
    long_values: Mapping[str, str] = field(default_factory=dict)
    data_file: Path | None = None  # DATA_DIR is a folder, so a single file is put in one
    has_runtime: bool = False

    def write_in(self, folder: Path) -> dict[str, str]:
        """Returns the parameters that name them."""
        values: dict[str, str] = {}
        if self.upload:
            values |= self.upload.values_in(self.upload.code.copy_into(folder / "code"))
        if self.long_values:
            (file := folder / "parameters.json").write_text(json.dumps(self.long_values))
            values[MORE_PARAMETERS] = str(file)
        if self.data_file:
            (data := folder / "data").mkdir()
            shutil.copy2(self.data_file, data)
            values["DataDir"] = str(data)
        if self.has_runtime:
            (archive := folder / ARCHIVE).write_bytes(build_archive())
            values[RUNTIME_PARAMETER] = str(archive)
        return values


def gather_inputs(
    spec: RunSpec,
    values: dict[str, Any],
    definitions: Mapping[str, Definition],
    *,
    home: Path | None,
    site: HasJobFiles,
    emit: Emit,
) -> Inputs:
    """Also completes `values` with what it has found. The project around `home` travels."""
    # Only a bundle that runs the user's command takes a whole project and any kind of environment.
    takes_project = "WorkDir" in definitions
    packages = check_packages(spec, takes_any_kind=takes_project, is_local=site.is_local, emit=emit)
    if not site.is_local:
        default = definitions.get(PACKAGES, {}).get("default")
        has_gpu = spec.device != "cpu" and spec.gpus != 0
        values |= fitted_conda_packages(values, default, packages, has_gpu=has_gpu)

    upload = choose_upload(
        spec, home=home, needed=packages.needed, has_work_dir=takes_project, emit=emit
    )
    if upload:
        code, work_dir = upload.code, upload.work_dir
        for warning in _files_out_of_reach(spec.command, code, work_dir, is_local=site.is_local):
            emit(Notice(warning, is_warning=True))
        if takes_project:
            values["WorkDir"] = work_dir.as_posix()
            values["Commit"] = code.history.label if code.history else ""

    # The service would refuse these, so each leaves a note in its place.
    long = {n: values[n] for n in MAY_BE_LONG if len(values.get(n, "")) > MAX_VALUE_CHARACTERS}
    values |= dict.fromkeys(long, IN_A_FILE)
    if spec.data_from:
        values["DataFrom"], files = site.earlier_output(spec.data_from)
        long[DATA_FILES] = json.dumps(files)
    return Inputs(upload=upload, long_values=long, data_file=spec.data_file)


def _files_out_of_reach(
    command: Sequence[str], code: CodeFolder, work_dir: Path, *, is_local: bool
) -> Iterator[str]:
    """Warns of arguments that name a file here which the program won't find."""
    cwd = code.root / work_dir
    for word in command[1:]:
        text = word.partition("=")[2] or word
        path = Path(text)
        try:
            exists = len(text) > 1 and (path.exists() or (cwd / path).exists())
        except (OSError, ValueError):  # too long or odd to be a path
            continue
        if path.is_absolute():
            is_found, advice = is_local, "Give its path from there, or pass it as --data."
        else:
            is_found = exists and code.holds(Path(os.path.normpath(work_dir / path)))
            advice = "Bring it with --include, or pass it as --data and write {data}."
            if exists and not (cwd / path).exists():
                advice = "To run in this folder instead, add `--workdir .`."
        if exists and not is_found:
            yield f"{text} isn't in the job's copy of {cwd}, where the program runs. {advice}"
