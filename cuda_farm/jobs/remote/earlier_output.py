"""Finds where the bucket has an ended job's files, so that a worker can read them from there."""

import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cuda_farm.core.aws import split_address
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import SUMMARY
from cuda_farm.core.records import DataFile, Summary
from cuda_farm.farm.queue import Queue, Record, find_job, has_ended
from cuda_farm.jobs.history.delivery import bare_plan
from cuda_farm.jobs.history.farm_runs import find_stored_run, home_of, tombstone_of
from cuda_farm.jobs.history.job_files import files_of
from cuda_farm.jobs.planning.data_source import place_in_output
from cuda_farm.jobs.planning.named_data import EarlierOutput
from cuda_farm.jobs.remote.download import Uploads
from cuda_farm.jobs.remote.job import main_output
from cuda_farm.report.steps.stored import stored_trials
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.run import Run
from cuda_farm.store.tombstones import Removed


def find_earlier_output(queue: Queue, source: str) -> EarlierOutput:
    reference, _, typed = source.partition(":")
    try:
        job_id = find_job([queue], reference)[1]["jobId"]
    except FarmError:
        if not (stored_id := _stored_id(queue, reference)):
            raise
        job_id, files = stored_id, {}
    else:
        if not has_ended(job := queue.job(job_id)):
            raise FarmError(f"--data {source}: that job hasn't ended. Wait for it, or cancel it.")
        files = _uploaded(queue, job)
    if SUMMARY not in files:  # it was cancelled or forgotten, so its work is only in its store
        files = dict(_stored(queue, job_id, delivered=list(files))) | files

    def summary() -> Summary | None:
        store = _store_of(queue, job_id)
        return store.summary(how="cancelled") if store else None

    place = PurePosixPath(place_in_output(typed, files, summary, source=source))
    start = place.parent if str(place) in files else place
    inside = {
        str(path.relative_to(start)): file
        for name, file in files.items()
        if (path := PurePosixPath(name)).is_relative_to(place) and ".." not in path.parts
    }
    return EarlierOutput(f"{job_id}:{place}", inside, is_file=start != place)


def _store_of(queue: Queue, job_id: str) -> StoredTrials | None:
    run = Run.open(home_of(queue), job_id)
    return stored_trials(run, bare_plan(job_id, "")) if run else None


def _stored_id(queue: Queue, reference: str) -> str | None:
    try:
        return run.id if (run := find_stored_run(queue, reference)) else None
    except Removed as removed:
        return removed.id


def _uploaded(queue: Queue, job: Record) -> dict[str, DataFile]:
    """Job attachments keep each content once, under its hash."""
    if not (main := main_output(job, Path())):
        return {}
    root = queue.describe()["jobAttachmentSettings"]["rootPrefix"].strip("/")
    return {
        name: DataFile(Key=f"{root}/Data/{file.hash}.{kind.value}", ETag=file.hash, Size=file.size)
        for name, (file, kind) in Uploads(queue, job, Path()).files[main].items()
    }


def _stored(queue: Queue, job_id: str, *, delivered: list[str]) -> Iterator[tuple[str, DataFile]]:
    # A removed run stays whole while a run that can be resumed has it as its data.
    if (tombstone := tombstone_of(queue, job_id)) and not tombstone["is_whole"]:
        raise Removed(job_id, ", so --data can't read its files")
    store = _store_of(queue, job_id)
    files = files_of(store.read() if store else [], delivered=delivered)
    for name, content in files.items():
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), content.link))
        found = files.get(target) if content.link else content
        if found and not found.link:
            pieces = found.trial.objects.pieces_of(found.entry)
            pieces = [(split_address(address)[1], at, size) for address, at, size in pieces]
            file = DataFile(Key=pieces[0][0], ETag=found.version, Size=found.size)
            is_whole = not found.entry.keys() & {"pack", "parts"}
            yield name, file if is_whole else file | {"Pieces": pieces}
