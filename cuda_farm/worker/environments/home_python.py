"""The Python and the variables that a local run's command would have had without cuda-farm."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cuda_farm.core.code_files import is_environment
from cuda_farm.core.environment_files import LOCK_FILE, PROJECT_FILE
from cuda_farm.core.errors import FarmError
from cuda_farm.spec.at_home import AtHome
from cuda_farm.worker.environments.environment import BuildSite, Environment

_PYTHON = r"python[\d.]*"
_TELL = (
    "import json, os, sys; sys.version_info < (3, 7) and sys.exit('It is older than 3.7.'); "
    "print(); print(json.dumps([sys.executable, dict(os.environ)]))"
)
_OF_THE_SHELL = ("_", "OLDPWD", "PWD", "SHLVL")


@dataclass(frozen=True)
class HomePython:
    """Asked in the user's own folder, since pyenv, Poetry and their like choose by the folder."""

    home: AtHome
    command: Sequence[str]
    is_built_upon: bool  # whether the job installs a file of packages

    def build(self, base: Environment, site: BuildSite) -> Environment:
        own = _without_our_commands(base)
        if way_in := self.home.way_in:
            own = self._ask([*way_in, "python"], own)
        elif not _which(own, "python", "python3"):
            own = own.with_commands_of(Path(base.python).parents[1], last=True)
        if uv_environment := self._uv_environment(own, site):
            # From the copy, `uv run` would make another.
            place = own.variables.get("UV_PROJECT_ENVIRONMENT", ".venv")
            project = own.variables.get("UV_PROJECT", self.home.folder)
            own = own.with_variables({"UV_PROJECT": project, "UV_PROJECT_ENVIRONMENT": place})
            if self.command[0] == "uv":
                return replace(own, python=str(uv_environment / "bin/python"))
        elif self.command[0] == "uv" and not self.is_built_upon:
            own = self._with_loose_environment(own)
        if python := self._named_python(own):
            return self._ask([python], own)
        with suppress(FarmError):  # the command may need none
            return self._ask([_which(own, "python", "python3")], own)
        return own

    def _named_python(self, environment: Environment) -> str:
        """That of a command that is sure to start one."""
        program = self.command[0]
        if program in ("python", "python3") or program.lower().endswith((".py", ".ipynb")):
            return _which(environment, "python3" if program == "python3" else "python", "python3")
        path = _which(environment, program)
        if re.fullmatch(_PYTHON, Path(program).name):
            return path
        with suppress(OSError), Path(path).open("rb") as script:
            found = re.fullmatch(rf"#!(/.*/{_PYTHON})\s*", os.fsdecode(script.readline(512)))
            return found[1] if found and is_environment(Path(found[1]).parents[1]) else ""
        return ""

    def _ask(self, start: list[str], environment: Environment) -> Environment:
        try:
            result = subprocess.run(
                [*start, "-I", "-c", _TELL],
                env=environment.variables,
                cwd=self.home.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            python, variables = json.loads(result.stdout.strip().splitlines()[-1])
        except OSError as error:
            raise FarmError(f"{start[0]} can't be started: {error.strerror}. Install it.") from None
        except (IndexError, ValueError):
            said = " ".join((result.stderr or result.stdout).split())[-300:]
            raise FarmError(
                f"The command's Python doesn't start in {self.home.folder}: {said} Mend or "
                "activate its environment, and run this again."
            ) from None
        kept = {name: value for name, value in variables.items() if name not in _OF_THE_SHELL}
        return replace(environment, python=python, variables=kept)

    def _with_loose_environment(self, environment: Environment) -> Environment:
        """Outside a project, `uv run` takes the active environment, or else the nearest .venv."""
        folder = Path(self.home.folder)
        found = next(filter(is_environment, (p / ".venv" for p in (folder, *folder.parents))), None)
        if not found or "VIRTUAL_ENV" in environment.variables:
            return environment
        return environment.with_python_in(found).with_variables({"VIRTUAL_ENV": str(found)})

    def _uv_environment(self, environment: Environment, site: BuildSite) -> Path | None:
        """The project's or its workspace's, unless a script may go into a project inside it."""
        has_inner = any(site.cwd.glob(f"*/{LOCK_FILE}")) or any(site.cwd.glob(f"*/*/{LOCK_FILE}"))
        if self.is_built_upon or (has_inner and self.command[0] != "uv"):
            return None
        folder = Path(self.home.folder)
        name = environment.variables.get("UV_PROJECT_ENVIRONMENT", ".venv")
        projects = (each for each in (folder, *folder.parents) if (each / PROJECT_FILE).is_file())
        return next(filter(is_environment, (project / name for project in projects)), None)


def stand_in_for_environments(home: Path, cwd: Path, *, top: Path) -> None:
    """None is copied with the code, and a script may name one: `source .venv/bin/activate`.

    A link would count as something that the program made, so each command gets a script.
    """
    for folder, copy in zip((home, *home.parents), (cwd, *cwd.parents), strict=False):
        for command in _commands_of_environments(folder) if copy.is_relative_to(top) else ():
            verb = "." if command.name == "activate" else "exec"
            if not os.path.lexists(script := copy / command.relative_to(folder)):
                script.parent.mkdir(parents=True, exist_ok=True)
                script.write_text(f'#!/bin/sh\n{verb} {shlex.quote(str(command))} "$@"\n')
                script.chmod(0o755)


def _commands_of_environments(folder: Path) -> Iterator[Path]:
    for commands in folder.glob("*/bin"):
        with suppress(OSError):
            yield from commands.iterdir() if is_environment(commands.parent) else ()


def _without_our_commands(base: Environment) -> Environment:
    """The session put them first, for the bundles' own programs."""
    folders = os.get_exec_path(base.variables)
    with suppress(ValueError):
        folders.remove(str(Path(base.python).parent))
    return base.with_variables({"PATH": os.pathsep.join(folders)})


def _which(environment: Environment, *names: str) -> str:
    found = (shutil.which(name, path=environment.variables.get("PATH")) for name in names)
    return next(filter(None, found), "")
