"""Collects a job's trials from its tasks' records, and from the store where those lack any."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.core.files import numbered
from cuda_farm.core.records import TaskRecord, TrialRecord
from cuda_farm.report.curve_records import write_curves
from cuda_farm.report.making_room import make_room
from cuda_farm.store.blobs import Blobs, Damaged
from cuda_farm.store.ledger import Ledger, Result, read_curves
from cuda_farm.store.retry import with_retries
from cuda_farm.store.store import open_store

TRIALS_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class Collected:
    tasks: dict[int, TaskRecord]  # by worker
    plan: TaskRecord  # the record of any task that got as far as reading the sweep
    records: dict[str, TrialRecord]  # by the trial's key


def read_task_records(output_dir: Path) -> Collected:
    files = layout.task_record_file(output_dir, 1).parent.glob("*.json")
    files = (file for file in files if file.stem.isdecimal())  # not a download's numbered copy
    tasks: dict[int, TaskRecord] = {int(f.stem): json.loads(f.read_text()) for f in files}
    if 1 not in tasks:
        raise FarmError(f"{output_dir} holds no run to report on.")
    # A folder that is resumed in place may hold records of the earlier run's other workers.
    tasks = {n: each for n, each in sorted(tasks.items()) if each["run"] == tasks[1]["run"]}
    plan = next((each for each in tasks.values() if "sweep" in each), tasks[1])
    records = {k: v for each in tasks.values() for k, v in each.get("records", {}).items()}
    return Collected(tasks=tasks, plan=plan, records=records)


def collect(output_dir: Path) -> Collected:
    collected = read_task_records(output_dir)
    plan, records = collected.plan, collected.records
    trials = plan["sweep"]["trials"] if "sweep" in plan else []
    if missing := {each["key"]: each["name"] for each in trials if each["key"] not in records}:
        try:
            records |= with_retries(lambda: _fetch(plan, missing, output_dir), what="the report")
        except Unreachable as error:
            raise FarmError(f"The earlier trials can't be fetched: {error}") from None
    return collected


def _fetch(plan: TaskRecord, names: dict[str, str], output_dir: Path) -> dict[str, TrialRecord]:
    """Trials that an interrupted task, or an earlier job, finished."""
    stores = [open_store(address) for address in plan["stores"]]
    ledger = Ledger.of_plan(stores, plan)

    def fetch(key: str, result: Result) -> TrialRecord:
        folder = output_dir / layout.TRIALS / names[key]
        make_room(folder)
        try:
            files = ledger.files_of(key, result)
            free = {
                n: next(p for p in numbered(folder / n) if not os.path.lexists(p)) for n in files
            }
            Blobs(result.store, key).fetch(files, free.__getitem__, source=result.store)
        except Damaged as error:
            return {**result.record, "status": "failed", "reason": f"its stored file {error}"}
        write_curves(layout.curves_file(output_dir, names[key]), read_curves(result.store, key))
        return result.record

    results = ledger.finished(set(names))
    with ThreadPoolExecutor(TRIALS_AT_ONCE) as pool:
        return dict(zip(results, pool.map(fetch, results, results.values()), strict=True))
