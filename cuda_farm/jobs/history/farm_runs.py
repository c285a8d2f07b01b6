"""The runs in a farm's bucket, which keeps them after the service has forgotten their jobs."""

import time
from functools import lru_cache
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.farm.queue import Queue
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.delivery import from_store
from cuda_farm.jobs.history.references import results_folder
from cuda_farm.store.run import Run, job_of, job_runs_in
from cuda_farm.store.s3_store import S3Store
from cuda_farm.store.tombstones import Removed, Tombstone, read_tombstone, removed_in


@lru_cache(8)  # a client takes longer to make than a request
def home_of(queue: Queue) -> S3Store:
    place = queue.describe()["jobAttachmentSettings"]
    return S3Store.of_queue(place["s3BucketName"], place["rootPrefix"], queue.role_client("s3"))


def tombstone_of(queue: Queue, job_id: str) -> Tombstone | None:
    return from_store(lambda: read_tombstone(home_of(queue), job_id))


def stored_run(queue: Queue, job_id: str) -> Run | None:
    """None also if it was removed."""
    run = from_store(lambda: Run.open(home_of(queue), job_id))
    return run if run and not tombstone_of(queue, job_id) else None


def find_stored_run(queue: Queue, typed: str) -> Run | None:
    """By its job's ID, or the start of that. Raises Removed."""
    home, start = home_of(queue), "job-" + typed.strip().lower().removeprefix("job-")
    removed = {
        id
        for id in from_store(lambda: removed_in(home))
        if id.startswith(start) and id == job_of(id)
    }
    ids = sorted(removed.union(from_store(lambda: job_runs_in(home, start))))
    if len(ids) > 1:
        raise FarmError(f"{len(ids)} stored runs start with {start}. Type more of the ID.")
    if removed:
        raise Removed(ids[0])
    return from_store(lambda: Run.open(home, ids[0])) if ids else None


def remember_name(queue: Queue, name: str, job_id: str, output: Path | None) -> None:
    """For a job that the service doesn't list, so that its name still means the newest."""
    receipts.remember(_subject(queue, name), {"job_id": job_id, "at": time.time()})
    receipts.remember(f"output of {job_id}", {"output": str(output)})


def unlisted_job(queue: Queue, name: str) -> tuple[float, str] | None:
    """When the newest of that name was made, and its ID."""
    found = receipts.details(_subject(queue, name))
    return (found["at"], found["job_id"]) if found else None


def remembered_output(job_id: str) -> Path | None:
    found = receipts.details(f"output of {job_id}")
    return results_folder(Path(found["output"]), job_id) if found else None


def _subject(queue: Queue, name: str) -> str:
    return f"named {queue.ids['farmId']} {name}"
