"""How far each listed job has got, in trials and in its objective, for `status`."""

import getpass
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import ENDED
from cuda_farm.farm.deployment import Deployment
from cuda_farm.farm.queue import Queue
from cuda_farm.jobs.history.local_jobs import local_jobs
from cuda_farm.jobs.job import Job
from cuda_farm.jobs.local.job import LocalJob
from cuda_farm.jobs.remote.job import RemoteJob

JOBS_AT_ONCE = 4


def progress_of(job: Job | None) -> dict[str, Any]:
    """Its keys are None for a job that has no trials, or whose store may not be read."""
    with suppress(FarmError):
        if job and (run := job.show()).trials:
            metric = (
                run.objective["metric"] if run.objective and run.objective["reported"] else None
            )
            broken = run.trials[0].get("not_finite", {}) if not run.trials[1:] else {}
            value = run.metrics.get(metric or "", broken.get(metric or ""))
            return {
                "trials_done": sum(row["status"] in ENDED for row in run.trials),
                "trials": len(run.trials),
                "objective": metric,
                "objective_value": value,
                "result": run.status,
            }
    return dict.fromkeys(("trials_done", "trials", "objective", "objective_value", "result"))


def with_progress(deployment: Deployment, jobs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """`jobs` are as the farm's status lists them."""
    queue = Queue(deployment)

    def completed(job: dict[str, Any]) -> dict[str, Any]:
        has_run = job["queue"] == queue.name and job["status"] != "not_compatible"
        progress = progress_of(RemoteJob(queue, job["id"], job["name"]) if has_run else None)
        is_told = job["status"] in ("succeeded", "failed") and progress["result"]
        return job | progress | ({"status": progress["result"]} if is_told else {})

    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        return list(pool.map(completed, jobs))


def local_status(*, ended_jobs: int | None) -> tuple[list[dict[str, Any]], int]:
    """This machine's running jobs and its newest others, and how many are left out."""
    jobs = [LocalJob(*found) for found in local_jobs()]
    left_out = [job for job in jobs if not job.is_running][ended_jobs:] if ended_jobs else []
    listed = [
        {
            "id": job.id,
            "name": job.name,
            "status": job.status,
            "user": getpass.getuser(),
            "created_at": job.started_at.isoformat(),
            "output": job.output and str(job.output),
        }
        | progress_of(job)
        for job in jobs
        if job not in left_out
    ]
    return listed, len(left_out)
