"""Turns `cuda-farm run SCRIPT -- ARGS` into parameters of the run_script bundle."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from cuda_farm.errors import FarmError, nearest
from cuda_farm.jobs.code_folder import CodeFolder
from cuda_farm.shell import user_path

BUNDLE = "run_script"
INTERPRETERS = {".py": "python", ".sh": "bash"}
REQUIREMENTS = "requirements.txt"
MAX_NAME_CHARACTERS = 128


def find_script(typed: str) -> Path | None:
    """None if `typed` doesn't name a script at all."""
    path = user_path(typed).absolute()
    if path.suffix.lower() not in INTERPRETERS or path.is_dir():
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
    name = script.relative_to(root).as_posix()
    words = [INTERPRETERS[script.suffix.lower()], f"./{name}" if name[0] == "-" else name]
    title = "".join(filter(str.isprintable, script.name))[:MAX_NAME_CHARACTERS]
    implied = {"CodeDir": str(root), "Command": shlex.join([*words, *arguments]), "JobName": title}
    # A local run has the user's own environment already.
    if not is_local and (root / REQUIREMENTS).is_file():
        implied["Requirements"] = str(root / REQUIREMENTS)
    return implied


def files_out_of_reach(
    command: Sequence[str], code: CodeFolder, *, is_local: bool
) -> Iterator[str]:
    """Warns of arguments that name a file here which the program won't find."""
    for word in command[1:]:
        text = word.partition("=")[2] or word
        path = Path(text)
        try:
            exists = len(text) > 1 and (path.exists() or (code.root / path).exists())
        except (OSError, ValueError):  # too long or odd to be a path
            continue
        if exists and not (is_local if path.is_absolute() else code.holds(path)):
            yield (
                f"{text} isn't in the job's copy of {code.root}, where the program runs. Pass data "
                "as -p DataDir=FOLDER and {data}, and write to {output}."
            )
