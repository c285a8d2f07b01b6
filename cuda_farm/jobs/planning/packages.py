"""Finds and checks a job's environment file, and fits the default conda packages to it."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_farm.core.conda import CUDA_BUILD
from cuda_farm.core.environment_files import (
    LOCK_FILE,
    PROJECT_FILE,
    SETUP_FILE,
    Kind,
    kind_of,
    pip_start,
    project_folder,
    read_conda_file,
)
from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.pip_file import PipFile
from cuda_farm.jobs.planning.program import Program
from cuda_farm.jobs.planning.project_checks import check_project, has_dependencies
from cuda_farm.jobs.planning.uploads.project_files import projects_around, resolved
from cuda_farm.spec.run_spec import RunSpec

# In the order of preference.
FILE_NAMES = (
    LOCK_FILE,
    "environment.yml",
    "environment.yaml",
    PROJECT_FILE,
    "requirements.txt",
    SETUP_FILE,
)
PACKAGES = "CondaPackages"


@dataclass(frozen=True, kw_only=True)
class Packages:
    needed: Mapping[Path, bool]  # what must travel, and whether git's rules apply in each
    is_self_contained: bool = False
    has_own_pytorch: bool = False


def with_own_environment(spec: RunSpec, program: Program, *, is_local: bool, emit: Emit) -> RunSpec:
    """On the farm, a program takes the environment file of its project, unless another is named."""
    if spec.image or "requirements" in spec.stated:
        return spec
    assert spec.code_dir
    # The working folder's own comes first, and then one that lies around the script.
    scripts = [spec.code_dir / word for word in spec.command[:3] if word.endswith((".py", ".sh"))]
    scripts += [program.file] if program.file and spec.batch_job else []
    folders = [spec.code_dir, *(path.parent.resolve() for path in scripts if path.is_file())]
    folders = [program.home, *folders] if program.file and not program.is_script else folders
    found = next(filter(None, map(find_environment_file, folders)), None)
    if is_local:  # which has the user's own environment already, extras and all
        return spec.without("extras") if found else spec
    if not found:
        return spec
    emit(Notice(f"Packages: from {_shown(found)}."))
    return spec.updated(requirements=found)


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.anchor == Path.cwd().anchor else str(path)


def find_environment_file(folder: Path) -> Path | None:
    """The nearest in the project. A member of a workspace takes the workspace's lock."""
    top = next(iter(projects_around(folder)), folder)
    files = list(_environment_files(folder, top))
    for lock in (file for file in files[1:] if file.name == LOCK_FILE):
        if files[0].name == PROJECT_FILE and project_folder(lock, folder) == files[0].parent:
            return lock
    return next(iter(files), None)


def _environment_files(folder: Path, top: Path) -> Iterator[Path]:
    for parent in (each for each in (folder, *folder.parents) if each.is_relative_to(top)):
        for file in (parent / name for name in FILE_NAMES):
            if file.is_file() and (
                file.name not in (PROJECT_FILE, SETUP_FILE) or has_dependencies(file)
            ):
                yield file


def check_packages(spec: RunSpec, *, takes_any_kind: bool, is_local: bool, emit: Emit) -> Packages:
    file = spec.requirements and resolved(spec.requirements)
    kind = kind_of(file) if file else Kind.PIP
    if spec.extras and kind not in (Kind.PROJECT, Kind.LOCK):
        raise FarmError(
            f"--extra {spec.extras[0]}: extras are a project's. Add --requirements "
            f"{PROJECT_FILE}, or its {LOCK_FILE}."
        )
    if not file:
        return Packages(needed={}, is_self_contained=bool(spec.image))
    if kind is not Kind.PIP and not takes_any_kind:
        raise FarmError(f"--requirements {file.name}: this bundle takes only a pip file.")
    if kind in (Kind.PROJECT, Kind.LOCK):
        cwd = (spec.code_dir or file.parent).resolve()
        needed = check_project(file, cwd=cwd, extras=spec.extras, is_local=is_local)
        return Packages(needed=needed, is_self_contained=True)
    pip = PipFile()
    if kind is Kind.CONDA:
        pip.read_lines(_check_conda_file(file, emit), file, cwd=file.parent)
    else:
        pip.read(file, cwd=pip_start(file))
    return Packages(
        needed=pip.needed, is_self_contained=kind is Kind.CONDA, has_own_pytorch=pip.has_own_pytorch
    )


def _check_conda_file(path: Path, emit: Emit) -> list[str]:
    """Returns its pip lines."""
    from rattler import MatchSpec  # slow to import
    from rattler.exceptions import InvalidMatchSpecError

    file = read_conda_file(path)
    for spec in file.packages:
        try:
            MatchSpec(spec)
        except InvalidMatchSpecError as error:
            raise FarmError(f"{path}: `{spec}`: {error}. Write it like numpy=2.1.") from None
    exported = [spec for spec in file.packages if re.fullmatch(r"[^=]+=[^=*]+=[^=*]+", spec)]
    foreign = [s for s in exported if re.match(r"(libcxx|appnope|vc|ucrt|vs2015_runtime)=", s)]
    if foreign or (exported[10:] and file.names_defaults and "conda-forge" not in file.channels):
        origin = "another system" if foreign else "Anaconda's own channel"
        raise FarmError(
            f"{path} pins builds of {origin}, such as {(foreign or exported)[0]}, which a worker "
            "can't install. Write it with `conda env export --from-history`."
        )
    if file.names_defaults:
        emit(Notice(f"{path.name}: conda-forge stands in for `defaults`, which needs a licence."))
    return file.pip_lines


def fitted_conda_packages(
    values: Mapping[str, Any], default: str | None, packages: Packages, *, has_gpu: bool
) -> dict[str, str]:
    """A list that the user changed stays as it is."""
    if not default or values.get(PACKAGES) != default:
        return {}
    words = default.split()
    if packages.is_self_contained:
        words = []
    elif packages.has_own_pytorch and "Command" in values:
        words = [word for word in words if not word.startswith("pytorch")]
    return {
        PACKAGES: " ".join(word if has_gpu else word.removesuffix(CUDA_BUILD) for word in words)
    }
