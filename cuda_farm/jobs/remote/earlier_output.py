"""Finds where the bucket has an ended job's files, so that a worker can read them from there."""

import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cuda_farm.core.aws import split_address
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import SUMMARY
from cuda_farm.core.records import DataFile
from cuda_farm.farm.queue import Queue, Record, find_job, has_ended
from cuda_farm.jobs.history.job_files import InStore, files_of
from cuda_farm.jobs.planning.data_source import place_in_output
from cuda_farm.jobs.remote.download import Uploads
from cuda_farm.jobs.remote.job import main_output, stored_trials
from cuda_farm.store.blobs import blob_key


def find_earlier_output(queue: Queue, source: str) -> tuple[str, dict[str, DataFile]]:
    reference, _, typed = source.partition(":")
    job_id = find_job([queue], reference)[1]["jobId"]
    if not has_ended(job := queue.job(job_id)):
        raise FarmError(f"--data {source}: that job hasn't ended. Wait for it, or cancel it.")
    files = _uploaded(queue, job)
    if SUMMARY not in files:  # it was cancelled, so some of its work is only in its store
        files = dict(_stored(queue, job, delivered=list(files))) | files
    place = PurePosixPath(place_in_output(typed, files, source=source))
    start = place.parent if str(place) in files else place
    return f"{job_id}:{place}", {
        str(path.relative_to(start)): file
        for name, file in files.items()
        if (path := PurePosixPath(name)).is_relative_to(place) and ".." not in path.parts
    }


def _uploaded(queue: Queue, job: Record) -> dict[str, DataFile]:
    """Job attachments keep each content once, under its hash."""
    if not (main := main_output(job, Path())):
        return {}
    root = queue.describe()["jobAttachmentSettings"]["rootPrefix"].strip("/")
    return {
        name: DataFile(Key=f"{root}/Data/{file.hash}.{kind.value}", ETag=file.hash, Size=file.size)
        for name, (file, kind) in Uploads(queue, job, Path()).files[main].items()
    }


def _stored(queue: Queue, job: Record, *, delivered: list[str]) -> Iterator[tuple[str, DataFile]]:
    store = stored_trials(queue, job["jobId"], job["name"])
    files = files_of(store.read() if store else [], delivered=delivered)
    for name, content in files.items():
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), content.link))
        found = files.get(target) if content.link else content
        if isinstance(found, InStore) and not found.link:
            prefix = split_address(found.trial.store.address)[1]
            key = f"{prefix}/{blob_key(found.trial.key, found.version)}"
            yield name, DataFile(Key=key, ETag=found.version, Size=found.size)
