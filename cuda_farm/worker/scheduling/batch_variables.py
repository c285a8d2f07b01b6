"""The SLURM_* variables of a batch script."""

import hashlib
import os
import socket
import time
from collections.abc import Sequence

from cuda_farm.spec.batch_job import TASK_ID, BatchJob
from cuda_farm.spec.sweep import Trial
from cuda_farm.worker.scheduling.restarts import History
from cuda_farm.worker.slurm.allocation import compressed, spread


def batch_variables(
    job: BatchJob,
    trial: Trial,
    history: History,
    *,
    index: str | None,
    hosts: Sequence[str],
    node: int,
    cpus: int,
    gpus: int,
) -> dict[str, str]:
    """`index` is the trial's in an array. `cpus` and `gpus` are of one node."""
    first_id, counts = _first_id(history.first_run), spread(job.tasks, len(hosts))
    started_at = int(time.time())
    found: dict[str, object] = {
        **job.variables,
        **dict.fromkeys(("JOB_ID", "JOBID"), first_id + _offset_of(trial, job)),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), ",".join(hosts)),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(hosts)),
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID", "GTIDS"), 0),
        "JOB_NAME": job.name,
        "JOB_USER": os.environ.get("USER") or "user",
        "JOB_UID": os.getuid(),
        "JOB_START_TIME": started_at,
        "CLUSTER_NAME": "cuda-farm",
        "SUBMIT_HOST": socket.gethostname(),
        "TASKS_PER_NODE": compressed(counts),
        "CPUS_ON_NODE": cpus,
        "JOB_CPUS_PER_NODE": compressed([cpus] * len(hosts)),
    }
    if index is not None:
        found |= {"ARRAY_JOB_ID": first_id, "ARRAY_TASK_ID": index}
    if gpus:
        found |= {"GPUS_ON_NODE": gpus, "JOB_GPUS": ",".join(map(str, range(gpus)))}
    if job.seconds:
        found["JOB_END_TIME"] = started_at + job.seconds
    if history.restarts:
        found["RESTART_COUNT"] = history.restarts
    return {f"SLURM_{n}": str(v) for n, v in found.items()} | {"SLURMD_NODENAME": hosts[node]}


def _first_id(run: str) -> int:
    """A resumed run keeps it, as a requeued job does, so paths with the ID stay the same."""
    return 10**7 + _number_from(run) % (4 * 10**7)


def _offset_of(trial: Trial, job: BatchJob) -> int:
    """Each trial is a job of its own to Slurm."""
    index = str(trial.values.get(TASK_ID))
    if len(trial.values) == 1 and index.isdecimal():
        return int(index) - int(job.variables.get("ARRAY_TASK_MIN", 0))
    return _number_from(trial.key) % 10**7 if trial.values else 0


def _number_from(text: str) -> int:
    return int(hashlib.sha256(text.encode()).hexdigest(), 16)
