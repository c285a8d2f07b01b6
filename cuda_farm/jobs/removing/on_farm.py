"""Chooses a farm's runs to remove. Its queues keep them all in one home."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cuda_farm.core.errors import FarmError
from cuda_farm.farm.queue import Queue, Record, find_job, has_ended
from cuda_farm.jobs.history.farm_runs import find_stored_run, home_of, remembered_output
from cuda_farm.jobs.remote.job import RemoteJob
from cuda_farm.jobs.removing.selection import Chosen, Selection, still_under_way
from cuda_farm.store.removal import Claim
from cuda_farm.store.run import Run, job_runs_in
from cuda_farm.store.store import Store
from cuda_farm.store.tombstones import Removed, removed_in

JOBS_AT_ONCE = 4


def select_on_farm(queues: list[Queue], ids: Sequence[str], before: float | None) -> Selection:
    """By their jobs' IDs or the starts of those, and those that ended `before` that time."""
    cuda = next(queue for queue in queues if queue.name == "cuda")
    home, jobs, forgotten = home_of(cuda), list[tuple[Queue, Record]](), list[Run]()
    for id in ids:
        try:
            jobs.append(find_job(queues, id))
        except FarmError:
            try:
                if not (run := find_stored_run(cuda, id)):
                    raise
                forgotten.append(run)
            except Removed:
                continue
    for _, job in jobs:
        if not has_ended(job):
            raise still_under_way(job["name"], job["jobId"])
    if before is not None:
        listed = {job["jobId"]: (queue, job) for queue in queues for job in queue.jobs()}
        for name in sorted(set(job_runs_in(home)) - removed_in(home)):
            if name in listed:
                jobs += [listed[name]] if _has_ended_before(listed[name][1], before) else []
            # By its last write, since it may be running on another farm that shares the bucket.
            elif (run := Run.open(home, name)) and run.last_written_at() < before:
                forgotten.append(run)
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        chosen = [*pool.map(lambda pair: _of_job(*pair), jobs), *pool.map(_of_run, forgotten)]
    return Selection(
        claims=partial(_claims, queues, home),
        chosen=list({each.id: each for each in chosen if each.run}.values()),
        homes=[home],
    )


def _has_ended_before(job: Record, moment: float) -> bool:
    ended_at = job.get("endedAt") or job.get("updatedAt") or job["createdAt"]
    return has_ended(job) and bool(ended_at.timestamp() < moment)


def _of_job(queue: Queue, record: Record) -> Chosen:
    job = RemoteJob(queue, record["jobId"], record["name"])
    run = job.stored_run()
    return Chosen(
        id=job.id,
        name=job.name,
        status=job.show().status,
        run=run,
        output=job.output,
        is_in_attachments=bool(run and (summary := run.summary()) and "steps" not in summary),
    )


def _of_run(run: Run) -> Chosen:
    plan, summary = run.plan(), run.summary()
    name, status = plan["job_name"] if plan else run.id, summary["status"] if summary else ""
    return Chosen(id=run.id, name=name, status=status, run=run, output=remembered_output(run.id))


def _claims(queues: list[Queue], home: Store) -> list[Claim]:
    """A job that waits has no store yet, so only its parameters say what it will read."""
    claims = []
    for queue in queues:
        for id in (job["jobId"] for job in queue.jobs() if not has_ended(job)):
            given = queue.job(id).get("parameters", {})
            texts = (given.get(name, {}).get("string", "") for name in ("Resume", "DataFrom"))
            runs = [id, *(text.partition(":")[0].strip() for text in texts)]
            claims += [Claim(id, home, run) for run in runs if run]
    return claims
