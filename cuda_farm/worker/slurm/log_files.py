"""The files of --output and --error."""

from __future__ import annotations

import getpass
import re
from pathlib import Path
from typing import Mapping

from cuda_farm.worker.slurm.allocation import Allocation

# What Slurm writes for %a in a job that is no array.
NO_INDEX = "4294967294"
MAX_WIDTH = 10


def ready_file(pattern: str, variables: Mapping[str, str], allocation: Allocation) -> Path:
    """To append to. After a restart it keeps what it had, as the job's own log does."""
    path = Path(file_name(pattern, variables))
    path.parent.mkdir(parents=True, exist_ok=True)
    is_kept = allocation.appends or "SLURM_RESTART_COUNT" in allocation.variables
    path.open("ab" if is_kept else "wb").close()
    return path


def file_name(pattern: str, variables: Mapping[str, str]) -> str:
    """`variables` are those of the script, or of a task."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, step = variables["SLURM_JOB_ID"], variables.get("SLURM_STEP_ID")
    values = {
        "%": "%",
        "A": variables.get("SLURM_ARRAY_JOB_ID", job),
        "a": variables.get("SLURM_ARRAY_TASK_ID", NO_INDEX),
        "J": f"{job}.{step}" if step else job,
        "j": job,
        "N": variables["SLURMD_NODENAME"],
        "n": variables["SLURM_NODEID"],
        "s": step or "batch",
        "t": variables["SLURM_PROCID"],
        "x": variables["SLURM_JOB_NAME"].replace("/", "_"),
    }

    def filled(found: re.Match[str]) -> str:
        if found[2] == "u":
            return variables.get("SLURM_JOB_USER") or getpass.getuser()
        value = values[found[2]]
        return value.zfill(min(int(found[1] or 0), MAX_WIDTH)) if value.isdigit() else value

    return re.sub(r"%(\d*)([%AaJjNnstux])", filled, pattern)
