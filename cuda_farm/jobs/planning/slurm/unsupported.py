"""Refuses what would change a script's result and can't be done, and names what is skipped."""

import re
from collections.abc import Iterator

from cuda_farm.core.errors import FarmError
from cuda_farm.core.slurm_options import REFUSED_BY_SRUN
from cuda_farm.jobs.planning.slurm.resources import (
    CORE_OPTIONS,
    GPU_OPTIONS,
    RAM_OPTIONS,
    TASK_OPTIONS,
)
from cuda_farm.jobs.planning.slurm.script import Script
from cuda_farm.spec.batch_job import COMMAND_START, SITE_SOURCE
from cuda_farm.spec.kinds import QUOTED

_HONOURED = {
    *(*CORE_OPTIONS, *GPU_OPTIONS, *RAM_OPTIONS, *TASK_OPTIONS),
    *("array", "chdir", "error", "export", "gpu-bind", "job-name", "no-requeue", "nodes"),
    *("open-mode", "output", "requeue", "signal", "time"),
}
_IN_ORDER = "Make the jobs `steps` of one job file, or `cuda-farm wait` for the first."
_NO_CONTAINER = "Name the image with `cuda-farm run --image REF`, which runs all the script in it."
_BY_SOCKET = "A worker's sockets aren't known. Give the number for a node."
_REFUSED = {
    "dependency": f"There is no Slurm job to wait for. {_IN_ORDER}",
    "hold": "Nothing could release the job. Remove it.",
    "test-only": "The job would start. Remove it, and pass --dry-run.",
    "wrap": "It would replace the script. Put the command in the script itself.",
    "input": "A job has no standard input. Write `< FILE` after the command that reads it.",
    "export-file": "Pass the variables with --env instead.",
    "container": _NO_CONTAINER,
    "container-image": _NO_CONTAINER,
    "gpus-per-socket": _BY_SOCKET,
    "ntasks-per-socket": _BY_SOCKET,
    "tres-per-task": "Use --cpus-per-task and --gpus-per-task instead.",
}
_SITE_COMMAND = re.compile(
    rf"{COMMAND_START}(module(?= )|ml(?= )|spack(?= (?:un)?load)"
    r"|(?:conda|mamba|micromamba) (?:de)?activate)"
)
_SUBMITS = re.compile(rf"(?:{COMMAND_START}|`)(sbatch|salloc)[ \t]")
_STARTS_MPI = re.compile(rf"{COMMAND_START}(mpirun|mpiexec)[ \t]")
_SRUN = re.compile(rf"{COMMAND_START}srun((?:\s+-\S+(?:\s+\d+)?)+)")
_LEAVES = re.compile(rf"""{COMMAND_START}cd[ \t]+["']?((?:/|~|\$\{{?HOME\b)[^\s;&|"')]*)""")
_QUOTED_TEXT = re.compile(r"""\b(?:echo|printf)\s+(?:-\w+\s+)*("[^"]*"|'[^']*')|(^|\s)#.*""")


def refuse_options(script: Script, *, has_image: bool) -> None:
    for line in script.directives:
        is_moot = (
            (line.name, line.value) in (("dependency", "singleton"), ("input", "/dev/null"))
            or (line.name.startswith("container") and has_image)
            or (line.name == "ntasks-per-socket" and script.last(*TASK_OPTIONS))
        )
        if line.name in _REFUSED and not is_moot:
            raise line.error(_REFUSED[line.name])


def refuse_commands(script: Script, *, has_image: bool, nodes: int) -> None:
    is_past_a_heredoc = False
    for number, text in _commands(script):
        if "\N{NO-BREAK SPACE}" in re.sub(QUOTED, "_", text) and not is_past_a_heredoc:
            raise FarmError(
                f"{script.place_of(number)}: it holds no-break spaces, as text from a web page "
                "does, and bash would find no such command. Retype them."
            )
        is_past_a_heredoc |= "<<" in text  # whose text may hold anything
        if nodes > 1 and (found := _STARTS_MPI.search(text)):
            raise FarmError(
                f"{script.place_of(number)}: `{found[1]}` can't reach the other nodes. Run the "
                f"program itself, with `cuda-farm run --nodes {nodes} -p Launcher=mpi`."
            )
        if found := _SUBMITS.search(text):
            raise FarmError(
                f"{script.place_of(number)}: `{found[1]}` can't start another job here. To run "
                f"this one again, use `scontrol requeue $SLURM_JOB_ID`. Otherwise: {_IN_ORDER}"
            )
        for name in re.findall(r"\s--([\w-]+)", " ".join(_SRUN.findall(text))):
            is_container = name in ("container", "container-image") and not has_image
            if is_container or name in REFUSED_BY_SRUN:
                advice = _NO_CONTAINER if is_container else "Start each command with its own srun."
                raise FarmError(f"{script.place_of(number)}: srun has no --{name} here. {advice}")


def skipped_in(script: Script, *, is_shell: bool) -> tuple[list[str], list[str]]:
    """The options that only concern a site, and the commands that set one up."""
    options = [f"--{line.name}" for line in script.directives if line.name not in _HONOURED]
    commands = []
    for _, text in _commands(script) if is_shell else ():
        commands += _SITE_COMMAND.findall(text)
        commands += [f"source {found['file']}" for found in SITE_SOURCE.finditer(text)]
    return list(dict.fromkeys(options)), list(dict.fromkeys(commands))


def folders_left_for(script: Script) -> Iterator[str]:
    """A warning for each `cd` to a fixed place."""
    for number, text in _commands(script):
        for folder in _LEAVES.findall(text):
            if not re.match(r"/(tmp|dev/shm)\b", folder):
                yield (
                    f"{script.place_of(number)}: `cd {folder}` leaves the job's copy of the "
                    "project. A worker has no such folder, and nothing written there is kept. "
                    "Write `cd $SLURM_SUBMIT_DIR`."
                )


def _commands(script: Script) -> Iterator[tuple[int, str]]:
    """Each with its first line's number, and without comments or what it only prints."""
    text, first = "", 0
    for number, line in enumerate(script.lines, 1):
        first = first if text else number
        text += _QUOTED_TEXT.sub(" ", line)
        if text.endswith("\\"):
            text = f"{text[:-1]} "
        else:
            yield first, text
            text = ""
