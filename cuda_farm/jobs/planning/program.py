"""Works out what a spec runs: a script, a notebook, a module or a command."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError, nearest
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.planning.arguments import merge_arguments, named_arguments
from cuda_farm.jobs.planning.batch_files import interpreter_of, is_batch_script
from cuda_farm.jobs.planning.merging import Lost
from cuda_farm.jobs.planning.uploads.project_files import is_in_project_of
from cuda_farm.spec.notebooks import is_notebook
from cuda_farm.spec.run_spec import RunSpec

BUNDLE = "run_script"
INTERPRETERS = {".py": "python", ".sh": "bash"}
MAX_NAME_CHARACTERS = 128


@dataclass(frozen=True, kw_only=True)
class Program:
    home: Path  # the folder whose project travels
    file: Path | None = None  # a script or a notebook
    start: Sequence[str] = ()  # or else the words that say what runs
    arguments: Sequence[str] = ()
    workdir: Path | None = None

    @property
    def is_script(self) -> bool:
        return self.file is not None and not is_notebook(self.file.name)

    @property
    def is_batch_script(self) -> bool:
        return self.file is not None and self.is_script and is_batch_script(self.file)

    def job_name(self, command: Sequence[str]) -> str:
        """`command` is the whole one, with what a resume has kept."""
        return "".join(filter(str.isprintable, self._name(command)))[:MAX_NAME_CHARACTERS]

    def run_name(self, command: Sequence[str]) -> str:
        """For its output folder."""
        name = self._name(command)
        return self.file.stem if self.file else re.sub(r"\.py$|[^\w.-]", "", name)[:60] or "command"

    def words_to_start(self, cwd: Path) -> list[str]:
        if not self.file:
            return list(self.start)
        name = Path(os.path.relpath(self.file, cwd)).as_posix()
        if self.is_batch_script:
            interpreter = [interpreter_of(self.file)]
        else:
            interpreter = [INTERPRETERS[self.file.suffix.lower()]] if self.is_script else []
        return [*interpreter, f"./{name}" if name[0] == "-" else name]

    def _name(self, command: Sequence[str]) -> str:
        if self.file or "-m" in self.start:
            return self.file.name if self.file else self.start[-1]
        words = " ".join(command).split()
        files = (word for word in words if re.fullmatch(r"\S+\.(py|sh|ipynb)", word))
        is_wrapped = words[:2] == ["uv", "run"] and words[2:] and not words[2].startswith("-")
        return Path(next(files, words[2 if is_wrapped else 0])).name or "command"


def runs_a_program(spec: RunSpec) -> bool:
    """False for a bundle."""
    if not spec.names_program:
        raise FarmError(
            "Say what to run: a bundle, a script, a notebook, a job file, -m MODULE, or -- COMMAND."
        )
    return not spec.what or _find_script(spec.what) is not None


def find_program(spec: RunSpec) -> Program | None:
    """None for a bundle."""
    workdir = spec.working_folder and spec.working_folder.resolve()
    if workdir and not workdir.is_dir():
        raise FarmError(f"--workdir {spec.working_folder}: no such folder. Check the path.")
    common: dict[str, Any] = {"arguments": spec.args, "workdir": workdir}
    if module := spec.module:
        if module.endswith(".py") or not all(part.isidentifier() for part in module.split(".")):
            raise FarmError(f"-m {module}: not a module's name. Write it like pkg.train.")
        return Program(home=spec.folder, start=["python", "-m", module], **common)
    if spec.typed_command:
        return Program(home=spec.folder, start=spec.typed_command, **common)
    if file := _find_script(spec.what):
        is_here = not is_notebook(file.name) and is_in_project_of(file, spec.folder)
        return Program(home=spec.folder if is_here else file.parent, file=file, **common)
    if spec.args:
        raise FarmError(
            f"{shlex.join(spec.args)}: only a .py or .sh script takes arguments, or a notebook. "
            "Set a bundle's parameters with -p NAME=VALUE."
        )
    if workdir:
        raise FarmError("--workdir is for a script or a command. A bundle takes -p CodeDir=DIR.")
    return None


def with_program(spec: RunSpec, program: Program, *, new: RunSpec) -> RunSpec:
    """Fills in `code_dir` and `command`. What `new` doesn't state is a resumed run's."""
    if new.command or "Command" in new.parameters:
        what = "script" if program.is_script else "program"
        raise FarmError(f"The {what} and -p Command both say what to run. Keep one.")
    if new.working_folder and new.code_dir:
        raise FarmError("--workdir and -p CodeDir both say where it runs. Keep one.")
    cwd = program.workdir or program.home
    if isinstance(spec.code_dir, Path) and not program.workdir:
        named = spec.code_dir.resolve()
        fits = program.file.is_relative_to(named) if program.file else not new.names_program
        if new.code_dir and program.file and not fits:
            raise FarmError(
                f"CodeDir = {named}: doesn't hold {program.file.name}. Give a folder above it."
            )
        cwd = named if fits or new.code_dir else cwd
    elif program.file and not program.workdir and program.file.name in list(spec.command)[:2]:
        cwd = program.file.parent  # where the resumed run had it
    start = program.words_to_start(cwd)
    before = () if spec.replace_args else spec.command
    command = before if isinstance(before, Lost) else _command(before, start, program.arguments)
    return spec.updated(what=str(program.file or ""), code_dir=cwd, command=command)


def _command(before: Sequence[str], start: list[str], arguments: Sequence[str]) -> list[str]:
    if list(before[: len(start)]) == start:
        return [*start, *merge_arguments(list(before[len(start) :]), list(arguments))]
    command = [*start, *arguments]
    if dropped := sorted(named_arguments(before).keys() - {"", "-m", *named_arguments(command)}):
        raise FarmError(
            f"The resumed run had another program, and this one wouldn't get its {dropped[0]}.\n"
            f"  Before: {shlex.join(before)}\n  New:    {shlex.join(command)}\n"
            "Give all the arguments that it should have, and add --replace-args."
        )
    return command


def _find_script(typed: str) -> Path | None:
    """None if `typed` doesn't name a script or a notebook at all."""
    path = user_path(typed).absolute()
    is_known = path.suffix.lower() in INTERPRETERS or is_notebook(path.name)
    if not (is_known or is_batch_script(path)) or path.is_dir():
        return None
    if not path.is_file():
        match = nearest(path.name, (each.name for each in path.parent.glob(f"*{path.suffix}")))
        raise FarmError(f"{typed}: no such file.{f' Did you mean {match}?' if match else ''}")
    return path.parent.resolve() / path.name
