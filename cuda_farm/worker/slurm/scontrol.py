"""The parts of `scontrol` that scripts and frameworks use from inside a job."""

from __future__ import annotations

import os
import re
import sys

from cuda_farm.worker.slurm.allocation import REQUEUE, Allocation, folder, hosts_in


def scontrol(words: list[str], allocation: Allocation) -> int:
    verb, what, *rest = [word for word in words if not word.startswith("-")] + ["", ""]
    if verb == "show" and what in ("hostname", "hostnames"):
        for name in hosts_in(" ".join(rest).strip() or os.environ["SLURM_JOB_NODELIST"]):
            print(name)
    elif verb == "show" and re.match(r"job(id)?(=|$)", what, re.IGNORECASE):
        print(_about_the_job(allocation))
    elif verb == "requeue":
        _requeue(what, allocation)
    elif verb in ("show", "update", "notify", "write"):
        print(f"scontrol {verb} {what} is skipped, as there is no cluster.", file=sys.stderr)
    else:
        raise ValueError("Only `show hostnames`, `show job` and `requeue` are available here.")
    return 0


def _requeue(job: str, allocation: Allocation) -> None:
    own = allocation.variables
    element = f"{own.get('SLURM_ARRAY_JOB_ID')}_{own.get('SLURM_ARRAY_TASK_ID')}"
    if job not in (own["SLURM_JOB_ID"], element):
        raise ValueError("Only this job can be requeued: scontrol requeue $SLURM_JOB_ID")
    if not allocation.may_requeue:
        raise ValueError("The job has #SBATCH --no-requeue.")
    (folder() / REQUEUE).touch()


def _about_the_job(allocation: Allocation) -> str:
    own, (hours, rest) = allocation.variables, divmod(allocation.seconds, 3600)
    limit = f"{hours // 24}-" * (hours > 23) + f"{hours % 24:02}:{rest // 60:02}:00"
    lines = [
        f"JobId={own['SLURM_JOB_ID']} JobName={own['SLURM_JOB_NAME']}",
        f"JobState=RUNNING Restarts={own.get('SLURM_RESTART_COUNT', 0)}",
        f"TimeLimit={limit if allocation.seconds else 'UNLIMITED'}",
        f"NodeList={own['SLURM_JOB_NODELIST']}",
        f"BatchHost={allocation.hosts[0]}",
        f"NumNodes={len(allocation.hosts)} NumTasks={allocation.tasks}",
        f"Command={allocation.script}",
        f"WorkDir={allocation.places['cwd']}",
    ]
    return "\n   ".join(lines)
