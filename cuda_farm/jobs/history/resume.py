"""Finds the run that `--resume` names, on the farm or here, and what is known of its settings."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

from cuda_farm.core import layout
from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import load_summary
from cuda_farm.core.shell import user_path
from cuda_farm.farm.queue import Queue, find_job, has_ended
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.delivery import from_store
from cuda_farm.jobs.history.farm_runs import find_stored_run, stored_run, tombstone_of
from cuda_farm.jobs.history.local_jobs import find_local_job, is_alive, local_jobs
from cuda_farm.jobs.history.references import LOCAL_PREFIX, job_named
from cuda_farm.spec.stored import StoredSpec
from cuda_farm.store.pipeline import resumed_run
from cuda_farm.store.run import Run, home_in
from cuda_farm.store.store import Store
from cuda_farm.store.tombstones import Removed, read_tombstone, removed_in

_NOT_RESUMABLE = ", so it can't be continued"


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    typed: str
    id: str
    run: Run | None = None
    folder: Path | None = None  # its output folder, where that is known
    stored: StoredSpec | None = None
    # What there is of a run that stored no spec of its client's.
    receipt: Mapping[str, Any] = field(default_factory=dict)
    submitted: Mapping[str, Any] = field(default_factory=dict)  # the service's job parameters
    plan: Mapping[str, Any] = field(default_factory=dict)

    def copy_into(self, home: Store, emit: Emit) -> None:
        """A task continues only a run that lies beside its own."""
        if (run := self.run) and not from_store(partial(run.is_in, home)):
            emit(Notice(f"Copying the run's checkpoints to {home.address}."))
            from_store(lambda: _copy(run, home))


def _copy(run: Run, home: Store) -> None:
    """With the newest run of each step, if it is a pipeline's."""
    plan = run.plan()
    for step in plan.get("steps", ()) if plan else ():
        if plan and (own := resumed_run(run.home, [run.id, *plan["resumes"]], step["name"])):
            own.copy_into(home)
    run.copy_into(home)


def find_earlier_run(
    typed: str, queues: Callable[[], list[Queue]], *, is_local: bool
) -> EarlierRun:
    """`queues` is called only for a job of the farm. `is_local` says whose a bare ID is."""
    if (folder := Path(os.path.realpath(user_path(typed)))).is_dir():
        # A summary travels with its folder, while a receipt may be of an earlier one at that path.
        summary = load_summary(folder)
        job = (summary["job_id"] if summary else receipts.details(folder).get("job_id")) or ""
        if job.startswith("job-"):
            return _farm_run(typed, job, queues(), folder)
        return _local_run(typed, folder, None)
    job, is_bare_id = job_named(typed) or "", re.fullmatch(r"(?i)\s*[0-9a-f]+\s*", typed)
    if job.startswith(LOCAL_PREFIX) or (is_bare_id and is_local):
        job_folder, record = find_local_job(typed)
        return _local_run(typed, Path(record.output or folder).resolve(), job_folder.id)
    if job or is_bare_id:
        return _farm_run(typed, typed, queues(), None)
    raise FarmError(
        f"--resume {typed}: holds no run to continue. Give a run's output folder, or a job's ID "
        "from `cuda-farm status`."
    )


def is_running_here(job_id: str) -> bool:
    found = local_jobs(job_id) if job_id.startswith(LOCAL_PREFIX) else []
    return any(is_alive(record.pid, record.started) for _, record in found)


def _local_run(typed: str, folder: Path, job_id: str | None) -> EarlierRun:
    newest = Run.in_folder(folder)
    # A job that has only just started has no run yet.
    owners = (receipts.details(folder).get("job_id", ""), newest.id if newest else "")
    if owner := next(filter(is_running_here, owners), None):
        raise FarmError(
            f"--resume {typed}: that run hasn't ended; it is under way. Wait for it, or stop it "
            f"with: cuda-farm cancel {owner}"
        )
    if job_id and read_tombstone(home_in(folder), job_id):
        raise Removed(job_id, _NOT_RESUMABLE)
    if not (run := (job_id and Run.open(home_in(folder), job_id)) or newest):
        if removed_in(home_in(folder)):
            raise Removed(f"The run in {typed}", _NOT_RESUMABLE)
        raise FarmError(f"--resume {typed}: holds no run to continue. Give a run's output folder.")
    if stored := _spec_of(run):
        return EarlierRun(typed=typed, id=run.id, run=run, folder=folder, stored=stored)
    plan: dict[str, Any] = dict(run.plan() or _task_record(folder))
    # A folder that was renamed or copied has left its receipt under the old path.
    folders = [folder, *(Path(address).parent.parent for address in plan.get("stores", [])[:1])]
    receipt = next((r for r in map(receipts.details, folders) if _is_receipt_of(plan, r)), {})
    return EarlierRun(typed=typed, id=run.id, run=run, folder=folder, receipt=receipt, plan=plan)


def _farm_run(typed: str, reference: str, queues: list[Queue], folder: Path | None) -> EarlierRun:
    try:
        queue, found = find_job(queues, reference)
    except FarmError:
        job: Mapping[str, Any] = {}  # the service has forgotten it
        cuda = next(queue for queue in queues if queue.name == "cuda")
        if not (run := find_stored_run(cuda, reference)):
            raise
    else:
        if not has_ended(job := queue.job(found["jobId"])):
            raise FarmError(
                f"--resume {typed}: that job hasn't ended; it is under way. Wait for it, or cancel "
                "it."
            )
        if not (run := stored_run(queue, job["jobId"])):
            if tombstone_of(queue, job["jobId"]):
                raise Removed(job["jobId"], _NOT_RESUMABLE)
            raise FarmError(
                f"--resume {typed}: that job stored nothing to continue from, or it has expired."
            )
    stored, receipt = from_store(lambda: _spec_of(run)), receipts.details(run.id)
    return EarlierRun(
        typed=typed,
        id=run.id,
        run=run,
        folder=folder,
        stored=stored,
        receipt=receipt if "bundle" in receipt else {},
        submitted=job.get("parameters", {}),
        plan={} if stored and stored["id"] else from_store(lambda: dict(run.plan() or {})),
    )


def _spec_of(run: Run) -> StoredSpec | None:
    """The receipt has one if the bundle's template was too old to take it to the store."""
    return cast(StoredSpec | None, receipts.details(run.id).get("spec") or run.spec())


def _task_record(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(layout.task_record_file(folder, 1).read_bytes()))
    return {}


def _is_receipt_of(plan: Mapping[str, Any], receipt: Mapping[str, Any]) -> bool:
    """Another run may have had that path since."""
    if "bundle" not in receipt:
        return False
    given, shown = receipt["parameters"], plan.get("origin", {}).get("settings", {})
    commands = (given.get("Command", ""), plan.get("command", given.get("Command", "")))
    return shlex.split(commands[0]) == shlex.split(commands[1]) and all(
        shown[name] in (given[name], Path(given[name]).name) for name in given.keys() & shown.keys()
    )
