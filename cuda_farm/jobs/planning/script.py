"""Turns `cuda-farm run SCRIPT -- ARGS` into parameters of the run_script bundle."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from cuda_farm.core.errors import FarmError, nearest
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.planning.code_folder import CodeFolder
from cuda_farm.spec.notebooks import is_notebook

BUNDLE = "run_script"
INTERPRETERS = {".py": "python", ".sh": "bash"}
REQUIREMENTS = "requirements.txt"
MAX_NAME_CHARACTERS = 128


def find_script(typed: str) -> Path | None:
    """None if `typed` doesn't name a script or a notebook at all."""
    path = user_path(typed).absolute()
    if not (path.suffix.lower() in INTERPRETERS or is_notebook(path.name)) or path.is_dir():
        return None
    if not path.is_file():
        match = nearest(path.name, (each.name for each in path.parent.glob(f"*{path.suffix}")))
        raise FarmError(f"{typed}: no such file.{f' Did you mean {match}?' if match else ''}")
    return path.parent.resolve() / path.name


def script_parameters(
    script: Path, arguments: Sequence[str], given: dict[str, str], *, is_local: bool
) -> dict[str, str]:
    """What the script implies. Anything in `given` wins over it."""
    root = user_path(given["CodeDir"]).resolve() if given.get("CodeDir") else script.parent
    if not script.is_relative_to(root):
        raise FarmError(f"CodeDir = {root}: doesn't hold {script.name}. Give a folder above it.")
    command = shlex.join([*words_to_start(script, root), *arguments])
    implied = {"CodeDir": str(root), "Command": command, "JobName": job_name(script.name)}
    # A local run has the user's own environment already.
    if not is_local and (root / REQUIREMENTS).is_file():
        implied["Requirements"] = str(root / REQUIREMENTS)
    return implied


def words_to_start(script: Path, cwd: Path) -> list[str]:
    name = Path(os.path.relpath(script, cwd)).as_posix()
    interpreter = [] if is_notebook(name) else [INTERPRETERS[script.suffix.lower()]]
    return [*interpreter, f"./{name}" if name[0] == "-" else name]


def job_name(text: str) -> str:
    return "".join(filter(str.isprintable, text))[:MAX_NAME_CHARACTERS]


def files_out_of_reach(
    command: Sequence[str], code: CodeFolder, *, is_local: bool, work_dir: Path = Path()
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
