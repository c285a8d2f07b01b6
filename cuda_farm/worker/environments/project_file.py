"""Builds the environment of a pyproject.toml or a uv.lock, apart from the job's conda packages."""

import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cuda_farm.core.conda import Unsolvable
from cuda_farm.core.conda_tools import conda_tool
from cuda_farm.core.console import duration, say
from cuda_farm.core.environment_files import (
    LOCK_FILE,
    PROJECT_FILE,
    SETUP_FILE,
    project_folder,
    read_project,
    value_at,
    wanted_python,
)
from cuda_farm.core.errors import FarmError
from cuda_farm.worker.environments.environment import BuildSite, Environment
from cuda_farm.worker.environments.installer import run_uv, uv_program
from cuda_farm.worker.environments.package_indexes import (
    DEFAULT_VARIABLES,
    UvIndexes,
    without_hosts,
)
from cuda_farm.worker.environments.poetry_and_pdm import ManagedProject, has_sources
from cuda_farm.worker.execution.inspection import inspect_python

# Where the project leaves the choice to us. Most releases of PyTorch have wheels for it.
PREFERRED_PYTHON = "<3.13"


@dataclass(frozen=True)
class ProjectFile:
    path: Path
    extras: Sequence[str]

    def build(self, base: Environment, site: BuildSite) -> Environment:
        started, folder = time.monotonic(), project_folder(self.path, site.cwd)
        project, is_locked = read_project(folder), self.path.name == LOCK_FILE
        python = _find_python(wanted_python(folder, up_to=site.code), base)
        # So that `uv run` in the command finds this environment, and leaves it as it is locked.
        variables = dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(site.prefix))
        variables |= {"UV_PYTHON": str(site.prefix / "bin/python")}
        variables |= {"UV_FROZEN": "1"} if is_locked else {}
        say(f"Installing {self.path.name}.")
        venv = ["venv", "--no-config", "--no-project", f"--python={python}", str(site.prefix)]
        run_uv(venv, base, cwd=site.prefix.parent, what="an environment")
        own = base.with_python_in(site.prefix).with_variables(variables)
        managed = ManagedProject(
            folder=folder, project=project, extras=self.extras, own=own, scratch=site.prefix
        )
        indexes = UvIndexes.of(folder, up_to=site.code)
        if has_sources(project) and not is_locked:
            managed.install_from_its_sources(is_package=_is_package(folder, project))
        else:
            install = ["sync", *self._extra_options] if is_locked else self._unlocked(managed)
            command = [*_release_of_uv(project), *install]
            run_uv(command, indexes.leading(own), cwd=folder, what=self.path.name)
        if indexes.has_default:  # also for `uv run` in the command
            own = without_hosts(own, *DEFAULT_VARIABLES)
        say(f"Installed {self.path.name} in {duration(time.monotonic() - started)}.")
        # Even with no editable package yet, `uv run` may install one from this copy.
        return replace(own, is_tied_to_code=True)

    @property
    def _extra_options(self) -> list[str]:
        return [f"--extra={name}" for name in self.extras]

    def _unlocked(self, managed: ManagedProject) -> list[str]:
        project, install = managed.project, ["pip", "install", *managed.lock_options()]
        if _is_package(managed.folder, project):
            return [*install, "-e", f".[{','.join(self.extras)}]" if self.extras else "."]
        if value_at(project, "tool", "poetry") and not value_at(project, "project", "dependencies"):
            return [*install, "-r", managed.poetry_requirements()]
        return [*install, "-r", PROJECT_FILE, *self._extra_options]


def _is_package(folder: Path, project: dict[str, Any]) -> bool:
    """A folder of scripts can't be built as one, so only its dependencies go in."""
    for tool, key in (("uv", "package"), ("poetry", "package-mode"), ("pdm", "distribution")):
        if (is_said := value_at(project, "tool", tool, key)) is not None:
            return bool(is_said)
    return "build-system" in project or _has_package(folder, project)


def _has_package(folder: Path, project: dict[str, Any]) -> bool:
    """One that setuptools, the default builder, finds."""
    is_described = (folder / SETUP_FILE).is_file() or value_at(project, "tool", "setuptools")
    return bool(is_described or any(folder.glob("src/*/__init__.py")))


def _release_of_uv(project: dict[str, Any]) -> list[str]:
    """Words that hand the command to another release of uv, if the project refuses ours."""
    if wanted := value_at(project, "tool", "uv", "required-version"):
        from importlib.metadata import version

        from packaging.specifiers import SpecifierSet

        wanted = re.sub(r"^(?=\d)", "==", wanted)
        if version("uv") not in SpecifierSet(wanted):
            return ["tool", "run", "--no-config", f"--from=uv{wanted}", "uv", "--quiet"]
    return []


def _find_python(wanted: str, base: Environment) -> str:
    """One of this host's if it will do, and otherwise conda-forge's."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        versions = SpecifierSet(wanted)
    except InvalidSpecifier:
        raise FarmError(f"The project asks for Python {wanted}. Write it like >=3.10.") from None

    def will_do(python: str) -> bool:
        info = inspect_python(python, base.variables)
        return info.version in versions and info.has_headers  # which torch.compile needs

    if will_do(base.python):
        return base.python
    find = [
        uv_program(),
        "python",
        "find",
        "--system",
        "--no-config",
        "--no-project",
        wanted or "3",
    ]
    found = subprocess.run(find, env=base.variables, cwd="/", capture_output=True, text=True)
    if not found.returncode and will_do(found.stdout.strip()):
        return found.stdout.strip()
    for spec in (f"{wanted},{PREFERRED_PYTHON}".strip(","), wanted):
        with suppress(Unsolvable):
            return str(conda_tool([f"python {spec}"], f"Python {spec}") / "bin/python")
    raise FarmError(
        f"The project asks for Python {wanted}, which neither this host nor conda-forge has. "
        "Change .python-version or requires-python."
    )
