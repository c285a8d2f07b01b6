"""Collects a job's trials from its tasks' records, and from the store where those lack any."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.errors import FarmError, ServiceError
from cuda_farm.core.files import numbered
from cuda_farm.core.records import TaskRecord, TrialRecord
from cuda_farm.report.clearing_outputs import make_room
from cuda_farm.report.curve_records import write_curves
from cuda_farm.store.objects import Damaged
from cuda_farm.store.retry import with_retries
from cuda_farm.store.run import Run
from cuda_farm.store.snapshot import delivered_files
from cuda_farm.store.store import Store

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


def collect_from_store(collected: Collected, output_dir: Path, home: Store) -> Run | None:
    """Adds the trials that an interrupted task, or an earlier job, finished. Returns the run."""
    plan, records = collected.plan, collected.records
    if "stamp" not in plan:  # no task got as far as the store
        return None
    run = Run.of_task(home, plan["stamp"])
    names = {
        each["key"]: each["name"] for each in plan["sweep"]["trials"] if each["key"] not in records
    }

    def fetch(key: str, record: TrialRecord) -> TrialRecord:
        found = run.latest(key)
        assert found
        holder, state = found
        make_room(folder := output_dir / layout.TRIALS / names[key])
        files = delivered_files(state, plan, has_ended=True)
        free = {n: next(p for p in numbered(folder / n) if not os.path.lexists(p)) for n in files}
        try:
            holder.objects(key).fetch(files, free.__getitem__)
        except Damaged as error:
            return {**record, "status": "failed", "reason": f"its stored file {error}"}
        write_curves(layout.curves_file(output_dir, names[key]), holder.curves(key))
        return record

    def fetch_all() -> dict[str, TrialRecord]:
        results = run.finished(names)
        with ThreadPoolExecutor(TRIALS_AT_ONCE) as pool:
            return dict(zip(results, pool.map(fetch, results, results.values()), strict=True))

    try:
        records |= with_retries(fetch_all, what="the report") if names else {}
    except ServiceError as error:
        raise FarmError(f"The earlier trials can't be fetched: {error}") from None
    return run
