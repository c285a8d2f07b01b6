"""What a program runs in, and what the kinds of environment are given to build one."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self

from cuda_farm.worker.execution.inspection import PythonInfo, inspect_python


class Wrapper(Protocol):
    """Runs a command in a container."""

    @property
    def image(self) -> str:
        """The image's name, with its digest."""

    def wrap(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        cwd: Path,
        overriding: Sequence[str],
    ) -> tuple[list[str], dict[str, str]]:
        """The variables named in `overriding` win over any that are set there."""

    def inspect(self, env: Mapping[str, str], *commands: str) -> PythonInfo: ...


@dataclass(frozen=True, kw_only=True)
class Environment:
    variables: dict[str, str]
    secrets: list[str]  # texts to hide from logs
    given: Collection[str] = ()  # the variables that the user gave the job, which win
    python: str = sys.executable
    # Whether it imports packages from one copy of the code, and so can't serve another.
    is_tied_to_code: bool = False
    container: Wrapper | None = field(default=None, compare=False)

    def with_variables(self, variables: Mapping[str, str]) -> Self:
        return replace(self, variables=self.variables | dict(variables))

    def with_commands_of(self, prefix: Path, *, last: bool = False) -> Self:
        folders = [str(prefix / "bin"), *os.get_exec_path(self.variables)]
        return self.with_variables({"PATH": os.pathsep.join(folders[last:] + folders[:last])})

    def with_python_in(self, prefix: Path) -> Self:
        return replace(self.with_commands_of(prefix), python=str(prefix / "bin" / "python"))

    def inspect(self, *commands: str) -> PythonInfo:
        if self.container:
            return self.container.inspect(self.variables, *commands)
        return inspect_python(self.python, self.variables, *commands)


@dataclass(frozen=True, kw_only=True)
class BuildSite:
    code: Path  # the copy that the program will run in
    cwd: Path
    prefix: Path  # where to make the environment. It doesn't exist yet
    has_gpu: bool


class EnvironmentKind(Protocol):
    def build(self, base: Environment, site: BuildSite) -> Environment: ...
