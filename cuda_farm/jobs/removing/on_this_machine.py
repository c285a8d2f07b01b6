"""Chooses local runs to remove. Each output folder is the home of its own runs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.history.local_jobs import JobFolder, find_local_job, local_jobs
from cuda_farm.jobs.history.output_folders import RUNS
from cuda_farm.jobs.history.references import results_folder
from cuda_farm.jobs.local.job import LocalJob
from cuda_farm.jobs.local.stored_run import StoredRun
from cuda_farm.jobs.removing.selection import Chosen, Selection, still_under_way
from cuda_farm.store.format_1 import LOCAL_FOLDER
from cuda_farm.store.removal import Claim
from cuda_farm.store.run import Run, home_in, job_runs_in
from cuda_farm.store.store import address_of
from cuda_farm.store.tombstones import Removed, removed_in


def select_here(references: Sequence[str], before: float | None) -> Selection:
    """By their IDs or folders, and those that ended `before` that time."""
    chosen: list[Chosen] = []
    folders: list[Path] = []
    for reference in references:
        if (folder := user_path(reference)).is_dir():
            folders.append(folder.resolve())
            chosen += _all_in(folder.resolve())
            continue
        try:
            job_folder, record = find_local_job(reference)
        except Removed:
            continue
        chosen.append(_of_job(job_folder, LocalJob(job_folder, record)))
        folders += [Path(record.output).resolve()] if record.output else []
    if before is not None:
        folders += _known_folders()
        chosen += _ended_before(before)

    # A run of format 1 reads the one that it continues in that one's own folder.
    old = [e for c in chosen if c.run for e in c.run.chain if e.folder_name == LOCAL_FOLDER]
    old_folders = [Path(address_of(run.home)).parent for run in old]
    own = {*folders, *old_folders}
    near = {*_known_folders(), *(p for f in old_folders for p in f.parent.iterdir())}
    others = {folder.resolve() for folder in near if _has_old_store(folder)} - own
    note = (
        "An earlier release stored some of this. A run that it continued into another folder is "
        "spared only if that folder is beside this one, under runs/, or known to `status`."
    )
    return Selection(
        claims=_claims,
        chosen=list({each.id: each for each in chosen}.values()),
        homes=[home_in(folder) for folder in sorted(own)],
        neighbours=[home_in(folder) for folder in sorted(others)],
        notes=[note] if old else [],
    )


def _of_job(folder: JobFolder, job: LocalJob) -> Chosen:
    if job.is_running:
        raise still_under_way(job.name, job.id)
    run = job.stored_run()
    return Chosen(
        id=job.id, name=job.name, status=job.status, run=run, output=job.output, record=folder
    )


def _all_in(folder: Path) -> list[Chosen]:
    """The folder stands for every run that was resumed in it."""
    runs = {run.id: run for run in _runs_in(folder)}
    jobs = []
    for job_folder, record in local_jobs():
        job = LocalJob(job_folder, record)
        has_moved_here = job.id in runs and not runs[job.id].is_copy and not job.stored_run()
        if record.output and Path(record.output).resolve() == folder:
            jobs.append(_of_job(job_folder, job))
        elif has_moved_here:
            jobs.append(replace(_of_job(job_folder, job), run=runs[job.id], output=folder))
    known = {each.run.id for each in jobs if each.run}
    found = jobs + [_of_run(run, folder) for id, run in runs.items() if id not in known]
    if not (found or removed_in(home_in(folder))):
        raise FarmError(f"{folder} has no store to remove, only outputs. Delete those yourself.")
    return found


def _of_run(run: Run, folder: Path) -> Chosen:
    """One whose job this machine doesn't know."""
    job, newest = StoredRun(folder), Run.in_folder(folder)
    is_newest = newest is not None and newest.id == run.id
    status = job.status if is_newest else summary["status"] if (summary := run.summary()) else ""
    name = plan["job_name"] if (plan := run.plan()) else job.name
    output = folder if is_newest else results_folder(folder, run.id)
    return Chosen(id=run.id, name=name, status=status, run=run, output=output)


def _runs_in(folder: Path) -> list[Run]:
    home = home_in(folder)
    names = sorted(set(job_runs_in(home)) - removed_in(home))
    return list(filter(None, (Run.open(home, name) for name in names)))


def _ended_before(moment: float) -> Iterator[Chosen]:
    jobs = [(folder, LocalJob(folder, record)) for folder, record in local_jobs()]
    for job_folder, job in jobs:
        if (ended_at := job.ended_at) and ended_at.timestamp() < moment:
            yield _of_job(job_folder, job)
    recorded = {run.id for _, job in jobs if (run := job.stored_run())}
    for folder in _known_folders():
        for run in _runs_in(folder):
            if not (run.id in recorded or run.is_copy) and run.last_written_at() < moment:
                yield _of_run(run, folder)


def _known_folders() -> list[Path]:
    recorded = (Path(record.output) for _, record in local_jobs() if record.output)
    return sorted({path.resolve() for path in (*recorded, *RUNS.glob("*/"))})


def _has_old_store(folder: Path) -> bool:
    return os.path.isdir(home_in(folder).inside(LOCAL_FOLDER).folder)  # noqa: PTH112


def _claims() -> list[Claim]:
    """A job that has only just started hasn't yet said which run of its folder it continues."""
    running = [
        (folder.id, home_in(Path(record.output)))
        for folder, record in local_jobs()
        if record.output and LocalJob(folder, record).is_running
    ]
    return [Claim(id, home, name) for id, home in running for name in home.folders()]
