"""Turns the user's command into one that starts in its environment."""

import os
import re
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.worker.execution.inspection import PythonInfo


def runnable(command: list[str], info: PythonInfo, *, cwd: Path, is_in_image: bool) -> list[str]:
    """A worker has no `python`, and a file in the code's folder isn't on the PATH."""
    program, *arguments = command
    file = cwd / program
    is_own_file = not Path(program).is_absolute() and file.is_file()
    if re.fullmatch("python3?", program) or (is_own_file and program.endswith(".py")):
        if not info.python:
            raise FarmError("The image has no python or python3 on its PATH. Give its full path.")
        return [info.python, *command[not program.endswith(".py") :]]
    if is_own_file:
        with file.open("rb") as content:
            first = content.readline(4096)
        if re.fullmatch(rb"#!.*\r\n", first):
            raise FarmError(f"{program} has Windows line ends. Save it with LF.")
        # A shell runs a text file that names no interpreter itself.
        shell = [] if first.startswith(b"#!") or b"\0" in first else ["bash"]
        return [*shell, os.path.join(os.curdir, program), *arguments]  # noqa: PTH118
    if "{" not in program and info.python and program not in info.commands:
        where = "the image" if is_in_image else "the job's packages"
        raise FarmError(
            f"Command: {program} is neither a file in CodeDir nor installed. Add its package to "
            f"{where}."
        )
    return command


def source_folder_for(command: list[str], cwd: Path) -> str | None:
    """`src`, if `python -m` names a package in it. At home that one is installed as editable."""
    match command:
        case ["python" | "python3", "-m", module, *_]:
            package = module.partition(".")[0]
            if (cwd / "src" / package).is_dir() and not (cwd / package).exists():
                return "src"
    return None
