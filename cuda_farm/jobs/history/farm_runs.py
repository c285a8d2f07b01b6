"""The runs in a farm's bucket, which keeps them after the service has forgotten their jobs."""

from cuda_farm.core.errors import FarmError
from cuda_farm.farm.queue import Queue
from cuda_farm.jobs.history.delivery import from_store
from cuda_farm.store.run import Run
from cuda_farm.store.s3_store import S3Store


def home_of(queue: Queue) -> S3Store:
    place = queue.describe()["jobAttachmentSettings"]
    return S3Store.of_queue(place["s3BucketName"], place["rootPrefix"], queue.role_client("s3"))


def stored_run(queue: Queue, job_id: str) -> Run | None:
    return from_store(lambda: Run.open(home_of(queue), job_id))


def find_stored_run(queue: Queue, typed: str) -> Run | None:
    """By its job's ID, or the start of that."""
    home, start = home_of(queue), "job-" + typed.strip().lower().removeprefix("job-")
    ids = from_store(lambda: home.folders(start))
    if len(ids) > 1:
        raise FarmError(f"{len(ids)} stored runs start with {start}. Type more of the ID.")
    return from_store(lambda: Run.open(home, ids[0])) if ids else None
