"""The jobs that `status` lists: how far each has got, its command and its size."""

import getpass
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import ENDED
from cuda_farm.farm.deployment import Deployment
from cuda_farm.farm.queue import queues_of
from cuda_farm.jobs.history.local_jobs import local_jobs
from cuda_farm.jobs.history.overview import Overview
from cuda_farm.jobs.job import Job
from cuda_farm.jobs.job_filter import JobFilter
from cuda_farm.jobs.local.job import LocalJob
from cuda_farm.jobs.remote.job import RemoteJob

JOBS_AT_ONCE = 4
Row = dict[str, Any]
Listed = tuple[Job, Row]
_DETAILS = ("trials_done", "trials", "objective", "objective_value", "result", "command", "size")


def listed_on_farm(deployment: Deployment, rows: Sequence[Row]) -> list[Listed]:
    """`rows` are as the farm's status has them."""
    queues = {queue.name: queue for queue in queues_of(deployment)}
    return [(RemoteJob(queues[row["queue"]], row["id"], row["name"]), row) for row in rows]


def listed_here() -> list[Listed]:
    def row(job: LocalJob) -> Row:
        return {
            "id": job.id,
            "name": job.name,
            "status": (state := job.bare_status),
            "state": state,
            "user": getpass.getuser(),
            "created_at": job.started_at.isoformat(),
            "ended_at": (ended_at := job.ended_at) and ended_at.isoformat(),
            "output": job.output and str(job.output),
        }

    return [(job, row(job)) for job in (LocalJob(*found) for found in local_jobs())]


def matching_jobs(listed: Sequence[Listed], wanted: JobFilter) -> list[Job]:
    found = [pair for pair in listed if wanted.may_admit(pair[1])]
    if wanted.states:
        found = [pair for pair in _with_details(found) if wanted.admits(pair[1])]
    return [job for job, _ in found]


def status_rows(
    listed: Sequence[Listed], wanted: JobFilter, *, ended_jobs: int | None
) -> tuple[list[Row], int]:
    """Those under way and the newest `ended_jobs` others, and how many weren't looked at."""
    found = [pair for pair in listed if wanted.may_admit(pair[1])]
    shown = _with_details([pair for pair in found if not _has_ended(pair[1])])
    ended = [pair for pair in found if _has_ended(pair[1])]
    room = len(ended) if ended_jobs is None else ended_jobs
    while ended and room:
        admitted = [pair for pair in _with_details(ended[:room]) if wanted.admits(pair[1])]
        shown, ended, room = shown + admitted, ended[room:], room - len(admitted)
    places = {row["id"]: place for place, (_, row) in enumerate(listed)}
    return sorted((row for _, row in shown), key=lambda row: places[row["id"]]), len(ended)


def _has_ended(row: Row) -> bool:
    return row["state"] not in ("pending", "running")


def _with_details(listed: Sequence[Listed]) -> list[Listed]:
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        return list(pool.map(lambda pair: (pair[0], _completed(*pair)), listed))


def _completed(job: Job, row: Row) -> Row:
    """What is added is None for a job that has no trials, or whose store may not be read."""
    row = row | dict.fromkeys((*_DETAILS, "vitals"))
    if row.get("queue") == "build" or row["status"] == "not_compatible":
        return row
    with suppress(FarmError):
        run = job.show()
        row |= _progress(run) if run.trials else {}
        if row["state"] in ("succeeded", "failed"):
            row |= dict.fromkeys(("status", "state"), run.status)
        if run.is_removed:
            row |= {"status": "removed", "state": "removed", "result": run.status}
        row["command"] = run.settings.get("Command") or job.submitted_command() or None
        row["size"] = job.size()
        row["vitals"] = job.vitals() if row["state"] == "running" else None
    return row


def _progress(run: Overview) -> Row:
    metric = run.objective["metric"] if run.objective and run.objective["reported"] else None
    broken = run.trials[0].get("not_finite", {}) if not run.trials[1:] else {}
    return {
        "trials_done": sum(row["status"] in ENDED for row in run.trials),
        "trials": sum(step["trials"] for step in run.steps) or len(run.trials),
        "objective": metric,
        "objective_value": run.metrics.get(metric or "", broken.get(metric or "")),
        "result": run.status,
    }
