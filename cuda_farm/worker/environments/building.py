"""Builds a program's environment one layer at a time, and adds what this host lacks."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from importlib.util import find_spec
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.environment_files import Kind, kind_of
from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import empty
from cuda_farm.spec.at_home import AtHome
from cuda_farm.spec.notebooks import is_notebook
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.worker.environments import missing_tools
from cuda_farm.worker.environments.command import source_folder_for
from cuda_farm.worker.environments.conda_file import CondaEnvironmentFile
from cuda_farm.worker.environments.environment import BuildSite, Environment, EnvironmentKind
from cuda_farm.worker.environments.home_python import HomePython
from cuda_farm.worker.environments.installer import InstallFailed, uv_program
from cuda_farm.worker.environments.notebook import with_own_pip
from cuda_farm.worker.environments.own_packages import copied_import_folders
from cuda_farm.worker.environments.project_file import ProjectFile
from cuda_farm.worker.environments.requirements_file import RequirementsFiles
from cuda_farm.worker.execution.inspection import PythonInfo
from cuda_farm.worker.verbs import ARCHIVE

MPI_COMMANDS = ("mpiexec", "mpirun")


class CondaList:
    """The queue has already installed CondaPackages, and the job started in their Python."""

    def build(self, base: Environment, site: BuildSite) -> Environment:
        variables = dict(base.variables)
        python = variables.pop("CUDA_FARM_JOB_PYTHON", base.python)
        return replace(base, python=python, variables=variables)


def kinds_for(
    spec: RunSpec, *, in_copy: Callable[[Path], Path], home: AtHome, is_on_farm: bool
) -> list[EnvironmentKind]:
    """`in_copy` finds a file of the code in the copy that the program runs in."""
    file = spec.requirements and in_copy(spec.requirements)
    kind = kind_of(file) if file else Kind.PIP
    if spec.extras and kind not in (Kind.PROJECT, Kind.LOCK):
        raise FarmError("--extra needs a pyproject.toml or uv.lock as --requirements.")
    kinds: list[EnvironmentKind] = [CondaList()]
    if home.folder and not (spec.is_own_program or spec.image):
        # Only a pip file is installed over the environment that the command enters.
        home = home if kind is Kind.PIP else replace(home, way_in=())
        kinds.append(HomePython(home, spec.command, is_built_upon=bool(file)))
    if file and kind is not Kind.PIP:
        if spec.is_own_program:
            raise FarmError(f"--requirements {file.name}: this bundle takes only a pip file.")
        if kind is Kind.CONDA:
            return [*kinds, CondaEnvironmentFile(file)]
        return [*kinds, ProjectFile(file, spec.extras)]
    # A local run has the bundle's libraries from this Python.
    files = [path for path in (spec.own_requirements if is_on_farm else None, file) if path]
    return [*kinds, RequirementsFiles(files)] if files else kinds


def build_environment(
    kinds: Sequence[EnvironmentKind],
    base: Environment,
    site: BuildSite,
    spec: RunSpec,
    *,
    home: AtHome,
    may_download: bool,
) -> tuple[Environment, PythonInfo]:
    """A local run that names no environment uses this machine as it is, and downloads nothing."""
    if may_download and not spec.image:
        base = _with_uv(base, site.prefix.with_name("uv"))
    environment = _build(kinds, base, site)
    if is_notebook(spec.command[0]) and not spec.image:
        environment = with_own_pip(site.cwd / spec.command[0], environment, site)
    is_installed = environment.is_tied_to_code or environment.container
    source = None if is_installed else source_folder_for([*spec.command], site.cwd)
    if first := ARCHIVE if spec.is_own_program else source:
        environment = _importing_first([str(first)], environment)
    info = environment.inspect(spec.command[0])
    if environment.container:
        return environment, info
    is_at_home = home.folder and not (is_installed or spec.is_own_program)
    if is_at_home and (copied := copied_import_folders(Path(home.folder), site, info)):
        environment = _importing_first(copied, environment)
        info = replace(info, python_path=environment.variables["PYTHONPATH"])

    completed = environment
    wants_mpi = spec.command[0] in MPI_COMMANDS or spec.launcher == "mpi"
    if spec.requirements and (wants_mpi or "mpi4py" in info.modules):
        completed = missing_tools.with_mpi(completed)
    if "mpi4py" in info.modules and Path(completed.python).is_relative_to(site.prefix):
        completed = missing_tools.with_mpi_library(completed, info)
    if site.has_gpu and may_download and "triton" in info.modules:
        completed = missing_tools.with_cuda_header(missing_tools.with_compiler(completed), info)
    has_new_commands = completed.variables.get("PATH") != environment.variables.get("PATH")
    return completed, completed.inspect(spec.command[0]) if has_new_commands else info


def _importing_first(folders: list[str], environment: Environment) -> Environment:
    paths = filter(None, (*folders, environment.variables.get("PYTHONPATH")))
    return environment.with_variables({"PYTHONPATH": os.pathsep.join(paths)})


def _build(kinds: Sequence[EnvironmentKind], base: Environment, site: BuildSite) -> Environment:
    def on_top_of(start: Environment) -> Environment:
        return reduce(lambda built, kind: kind.build(built, site), kinds, start)

    try:
        return on_top_of(base)
    except InstallFailed as error:
        # A worker has no compiler, and a package that has no wheel needs one.
        if missing_tools.has_compiler(base) or "build" not in str(error).lower():
            raise
    say("A package must be compiled, so the install is tried again with a compiler.")
    empty(site.prefix)
    return on_top_of(missing_tools.with_compiler(base))


def _with_uv(base: Environment, folder: Path) -> Environment:
    """For `uv run` in a command."""
    if not folder.exists() and find_spec("uv"):
        (folder / "bin").mkdir(parents=True)
        (folder / "bin" / "uv").symlink_to(uv_program())
    return base.with_commands_of(folder, last=True)
