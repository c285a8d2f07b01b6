"""Collects a job's trials from its tasks' accounts, and from the store where those lack any."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_farm.worker import layout
from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.files import empty
from cuda_farm.worker.storage.blobs import Blobs, Damaged
from cuda_farm.worker.storage.ledger import Ledger, Record, Result
from cuda_farm.worker.storage.patience import patiently
from cuda_farm.worker.storage.store import Unreachable, open_store

TRIALS_AT_ONCE = 4

Account = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Gathered:
    accounts: dict[int, Account]  # by worker
    plan: Account  # any that got as far as reading the sweep
    records: dict[str, Record]  # by the trial's key


def gather(output_dir: Path) -> Gathered:
    files = layout.account_file(output_dir, 1).parent.glob("*.json")
    accounts = {int(file.stem): json.loads(file.read_text()) for file in files}
    if 1 not in accounts:
        raise FarmError(f"{output_dir} holds no run to report on.")
    # A folder that is resumed in place may hold accounts of the earlier run's other workers.
    accounts = {
        n: each for n, each in sorted(accounts.items()) if each["run"] == accounts[1]["run"]
    }
    plan = next((each for each in accounts.values() if "sweep" in each), accounts[1])
    records = {k: v for each in accounts.values() for k, v in each.get("records", {}).items()}
    trials = plan["sweep"]["trials"] if "sweep" in plan else []
    if missing := {each["key"]: each["name"] for each in trials if each["key"] not in records}:
        try:
            records |= patiently(lambda: _fetch(plan, missing, output_dir), what="the report")
        except Unreachable as error:
            raise FarmError(f"The earlier trials can't be fetched: {error}") from None
    return Gathered(accounts=accounts, plan=plan, records=records)


def _fetch(plan: Account, names: dict[str, str], output_dir: Path) -> dict[str, Record]:
    """Trials that an interrupted task, or an earlier job, finished."""
    stores = [open_store(address) for address in plan["stores"]]
    ledger = Ledger(stores, run_id=plan["run"], fingerprint=plan["stamp"]["command"])

    def fetch(key: str, result: Result) -> Record:
        folder = output_dir / layout.TRIALS / names[key]
        empty(folder)
        try:
            files = ledger.files_of(key, result)
            Blobs(result.store, key).fetch(files, folder.joinpath, source=result.store)
        except Damaged as error:
            return result.record | {"status": "failed", "reason": f"its stored file {error}"}
        return result.record

    results = ledger.finished(set(names))
    with ThreadPoolExecutor(TRIALS_AT_ONCE) as pool:
        return dict(zip(results, pool.map(fetch, results, results.values()), strict=True))
