"""Reads a command as the user's shell would have at home."""

import re
import shlex
from collections.abc import Sequence

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.entered_environments import line_without_ways_in, words_without_way_in
from cuda_farm.spec.kinds import QUOTED, Words, without_continuations
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep

# Without these options, a crash early in a line or a pipe would pass for success.
SHELL = ("bash", "-e", "-o", "pipefail", "-c")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)
_USES_ARGUMENTS = re.compile(r"\$\{?[@*0-9]|CUDA_FARM_VALUES")


def as_a_shell_reads_it(spec: RunSpec) -> RunSpec:
    """For a command that is one quoted line, starts with NAME=VALUE or enters an environment.

    All but its start becomes `args`.
    """
    if not spec.typed_command:
        return spec
    words, env, folder = list(spec.typed_command), dict(spec.variables), spec.folder
    ways_in: list[str] = []
    if len(words) == 1 and words[0].split()[1:] and not (folder / words[0][:255]).exists():
        line, ways_in = line_without_ways_in(without_continuations(words[0]).strip(), folder)
        words = _words_of(line)
    while words and (found := _ASSIGNMENT.fullmatch(words[0])):
        env, words = {found[1]: found[2]} | env, words[1:]
    if words and not ways_in:
        words, ways_in = words_without_way_in(words, folder)
    if not (words and words[0].strip()):
        raise FarmError(f"{shlex.join(spec.typed_command)}: names no program. Add the one to run.")
    start = start_of(words)
    spec = spec.updated(typed_command=start, args=[*words[len(start) :], *spec.args])
    spec = spec.updated(ways_in=ways_in) if ways_in else spec
    return spec.updated(variables=env) if env else spec


def _words_of(line: str) -> list[str]:
    bare = re.sub(QUOTED, "_", line)
    if re.search(r"[|&;<>\n#]", bare):
        return [*SHELL, line, "bash"]
    if re.search(r"[$`]", line) or re.search(r"[*~]", bare):
        return [*SHELL, line if _USES_ARGUMENTS.search(line) else f'{line} "$@"', "bash"]
    return Words().from_text(line, "The command")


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
