"""Starts the tasks of an MPI program through mpiexec. Started apart, each would be rank 0 of 1."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Sequence

from cuda_farm.worker.slurm.tasks import environment_of, program_of

_STEP_VARIABLE = "CUDA_FARM_MPI_STEP"
_SIGN_OF_MPI = re.compile(rb"^[ \t]*(from|import) +mpi4py|libmpi\w*\.so", re.MULTILINE)
MAX_READ_BYTES = 2**22


def uses_mpi(command: Sequence[str]) -> bool:
    """Judged by the program and the script that the command names."""
    for word in (program_of(command, os.environ, "."), *command[1:]):
        with suppress(OSError):
            if Path(word).is_file():
                with Path(word).open("rb") as file:
                    if _SIGN_OF_MPI.search(file.read(MAX_READ_BYTES)):
                        return True
    return "mpi4py" in command


def under_mpiexec(command: Sequence[str], tasks: Sequence[Any]) -> tuple[list[str], Any]:
    """The command of one task that stands for them all, and that task."""
    if not (mpiexec := shutil.which("mpiexec")):
        raise ValueError("An MPI program needs mpiexec. Add mpich to the job's packages.")
    entry = [sys.executable, "-I", "-S", sys.argv[0], "mpi-task"]
    step = json.dumps({"command": list(command), "tasks": list(tasks)})
    task = {"rank": 0, "gpus": None, "variables": {_STEP_VARIABLE: step}}
    return [mpiexec, "-n", str(len(tasks)), *entry], task


def become_task() -> int:
    step = json.loads(os.environ.pop(_STEP_VARIABLE))
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    command, env = step["command"], environment_of(step["tasks"][rank], os.environ)
    os.execvpe(program_of(command, env, "."), command, env)
