"""The kinds of environment that a program can run in. Each builds on the one before it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cuda_farm.core.environment_files import Kind, kind_of
from cuda_farm.core.errors import FarmError
from cuda_farm.spec.settings import Settings
from cuda_farm.worker.environments.conda_file import CondaEnvironmentFile
from cuda_farm.worker.environments.environment import BuildSite, Environment, EnvironmentKind
from cuda_farm.worker.environments.project_file import ProjectFile
from cuda_farm.worker.environments.requirements_file import RequirementsFiles


class CondaList:
    """The queue has already installed CondaPackages, and the job started in their Python."""

    def build(self, base: Environment, site: BuildSite) -> Environment:
        variables = dict(base.variables)
        python = variables.pop("CUDA_FARM_JOB_PYTHON", base.python)
        return replace(base, python=python, variables=variables)


def kinds_for(
    settings: Settings, *, in_copy: Callable[[Path], Path], is_on_farm: bool
) -> list[EnvironmentKind]:
    """`in_copy` finds a file of the code in the copy that the program runs in."""
    file = settings.requirements and in_copy(settings.requirements)
    kind = kind_of(file) if file else Kind.PIP
    if settings.extras and kind not in (Kind.PROJECT, Kind.LOCK):
        raise FarmError("Extras are a project's. Set Requirements to a pyproject.toml or uv.lock.")
    kinds: list[EnvironmentKind] = [CondaList()]
    if file and kind is not Kind.PIP:
        if settings.is_own_program:
            raise FarmError(f"Requirements = {file.name}: this bundle takes only a pip file.")
        if kind is Kind.CONDA:
            return [*kinds, CondaEnvironmentFile(file, [*settings.variables, *settings.secrets])]
        return [*kinds, ProjectFile(file, settings.extras)]
    # A local run has the bundle's libraries from this Python.
    files = [path for path in (settings.own_requirements if is_on_farm else None, file) if path]
    return [*kinds, RequirementsFiles(files)] if files else kinds
