"""Reads a command as the user's shell would have at home."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from cuda_farm.core.code_files import is_environment
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.spec.kinds import QUOTED, Words
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep

# Without these options, a crash early in a line or a pipe would pass for success.
SHELL = ("bash", "-e", "-o", "pipefail", "-c")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)
_IN_AN_ENVIRONMENT = re.compile(r"((?:source|\.) +)?([^\s;&|(]+)/bin/([\w.-]+)")
_USES_ARGUMENTS = re.compile(r"\$\{?[@*0-9]|CUDA_FARM_VALUES")
# The job's environment is already active.
_ENTERS_ONE = (["poetry", "run"], ["pdm", "run"], ["pipenv", "run"])


def as_a_shell_reads_it(spec: RunSpec) -> RunSpec:
    """For a command that is one quoted line, starts with NAME=VALUE or enters an environment.

    All but its start becomes `args`.
    """
    if not spec.typed_command:
        return spec
    words, env, folder = list(spec.typed_command), dict(spec.variables), spec.folder
    if len(words) == 1 and words[0].split()[1:] and not (folder / words[0][:255]).exists():
        words = _words_of(_without_environments(words[0], folder))
    while words and (found := _ASSIGNMENT.fullmatch(words[0])):
        env, words = {found[1]: found[2]} | env, words[1:]
    words = words[2:] if words[:2] in _ENTERS_ONE else words
    if not (words and words[0].strip()):
        raise FarmError(f"{shlex.join(spec.typed_command)}: names no program. Add the one to run.")
    if words and (path := folder / user_path(words[0])).parent.name == "bin":
        words[0] = path.name if is_environment(path.parent.parent) else words[0]
    start = start_of(words)
    spec = spec.updated(typed_command=start, args=[*words[len(start) :], *spec.args])
    return spec.updated(variables=env) if env else spec


def notice_of_another_environment(typed: RunSpec) -> str | None:
    """For a local run that builds no environment, and whose command names one that isn't ours."""
    words = typed.typed_command
    first = next((w for w in words if w.split()[1:] or not _ASSIGNMENT.fullmatch(w)), "")
    for path in (found[2] for found in _IN_AN_ENVIRONMENT.finditer(first[:4096])):
        named = typed.folder / user_path(path)
        if is_environment(named) and not named.samefile(sys.prefix):
            return (
                f"A local run uses {sys.executable}, not the Python in {path}. Install cuda-farm "
                "there, or name the project's packages with -p Requirements."
            )
    return None


def _words_of(text: str) -> list[str]:
    line = text.replace("\\\n", " ").strip()
    bare = re.sub(QUOTED, "_", line)
    if re.search(r"[|&;<>\n#]", bare):
        return [*SHELL, line, "bash"]
    if re.search(r"[$`]", line) or re.search(r"[*~]", bare):
        return [*SHELL, line if _USES_ARGUMENTS.search(line) else f'{line} "$@"', "bash"]
    return Words().from_text(line, "The command")


def _without_environments(line: str, folder: Path) -> str:
    """`.venv/bin/python` is `python` in the job's own environment."""

    def plain(found: re.Match[str]) -> str:
        if not is_environment(folder / user_path(found[2])):
            return found[0]
        return "true" if found[1] else found[3]

    return re.sub(r"\b(poetry|pdm|pipenv) run +", "", _IN_AN_ENVIRONMENT.sub(plain, line))


def start_of(command: Sequence[str]) -> list[str]:
    """The words that say what runs, which a resume doesn't merge."""
    return list(command[: len(SHELL) + 2 if tuple(command[: len(SHELL)]) == SHELL else 1])


def refuse_lost_arguments(spec: RunSpec, sweep: Sweep) -> None:
    """Words that are added after `bash -c LINE` reach a program only if the line passes them on."""
    command = spec.command
    flags = [n for n, word in enumerate(command[:-1]) if re.fullmatch("-[a-z]*c", word)]
    if command[0] not in ("bash", "sh") or not flags or command[1].endswith(".sh"):
        return
    line, *rest = command[flags[0] + 1 :]
    unplaced = [f"--{name}" for name in sweep.trials[0].values if f"{{{name}}}" not in line]
    if (lost := [*rest[1:], *spec.on_resume, *unplaced]) and not _USES_ARGUMENTS.search(line):
        raise FarmError(
            f"{lost[0]} would never reach the program, since the command is a shell line. "
            'Write "$@" in that line, where the arguments belong.'
        )
