"""A run's shared record: which task took each trial, and how the finished ones ended."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.layout import FORMAT, RUN_KEY
from cuda_farm.worker.storage import checkpoints
from cuda_farm.worker.storage.blobs import Manifest
from cuda_farm.worker.storage.store import Store, open_store

Record = dict[str, Any]

RESULTS = "results"
READS_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True)
class Result:
    record: Record
    store: Store


class Ledger:
    """`stores` are this run's own, then those of the runs that it continues, nearest first."""

    def __init__(self, stores: list[Store], *, run_id: str, fingerprint: str) -> None:
        self.stores, self.store = stores, stores[0]
        self._run_id, self._fingerprint = run_id, fingerprint
        self._claims = f"claims/{run_id}"
        self._taken: set[str] = set()
        self._checkpoint_stores: dict[str, Store] = {}

    def finished(self, keys: set[str]) -> dict[str, Result]:
        """The trials that needn't run: ended in this run, or done earlier by the same command."""
        holders = {key: store for store in self.stores[::-1] for key in store.names(RESULTS)}
        wanted = sorted(keys & holders.keys())
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            records = pool.map(lambda key: self._result(holders[key], key)["record"], wanted)
            return {
                key: Result(record=record, store=holders[key])
                for key, record in zip(wanted, records, strict=True)
                if record["run"] == self._run_id
                or (record["status"] == "succeeded" and record["command"] == self._fingerprint)
            }

    def files_of(self, key: str, result: Result) -> Manifest:
        return dict(self._result(result.store, key)["files"])

    def publish(self, key: str, record: Record, files: Manifest) -> None:
        document = {"format": FORMAT, "record": record, "files": files}
        self.store.write(f"{RESULTS}/{key}", json.dumps(document).encode())

    def stamp(self) -> Record:
        """What a record needs, for `finished` to judge it."""
        return {"run": self._run_id, "command": self._fingerprint}

    def find_checkpoints(self) -> None:
        """Once, at the start: after that a trial with no checkpoint can start without the store."""
        self._checkpoint_stores = {
            key: store for store in self.stores[::-1] for key in store.names(checkpoints.FOLDER)
        }

    def checkpoint_store(self, key: str) -> Store | None:
        return self._checkpoint_stores.get(key)

    def own_claims(self, names: set[str], worker: int) -> set[str]:
        """Those of `names` that an earlier attempt of this task took."""
        self._taken = set(self.store.names(self._claims))
        open_claims = sorted(names & self._taken)
        owners = (self.store.read(f"{self._claims}/{name}") for name in open_claims)
        own = {n for n, owner in zip(open_claims, owners, strict=True) if owner == b"%d" % worker}
        self._taken -= own
        return own

    def claim(self, name: str, worker: int) -> bool:
        if name in self._taken:
            return False
        if self.store.create(f"{self._claims}/{name}", b"%d" % worker) == b"%d" % worker:
            return True
        # Tasks take trials in order, so the next ones have probably gone too.
        self._taken.update(self.store.names(self._claims, page_after=name))
        return False

    def started_at(self) -> float:
        """When the run's first task was ready to work."""
        return float(self.store.create(f"started/{self._run_id}", str(time.time()).encode()))

    def _result(self, store: Store, key: str) -> dict[str, Any]:
        return dict(json.loads(store.read(f"{RESULTS}/{key}") or "{}"))


def open_run(own: Store, earlier: str | None, *, resume: str) -> list[Store]:
    """Registers the run, and returns the stores that its ledger reads."""
    addresses = []
    if earlier:
        document = open_store(earlier).read(RUN_KEY)
        if document is None:
            raise FarmError(
                f"Resume = {resume}: there is no earlier run in {earlier}. Give the ID of a job "
                "of this queue or, for a local run, its output folder."
            )
        run = json.loads(document)
        if run["format"] > FORMAT:
            raise FarmError(f"Resume = {resume}: a later cuda-farm made that run. Use that one.")
        chain = dict.fromkeys([earlier, *run["continues"]])
        addresses = [address for address in chain if address != own.address]
    own.write(RUN_KEY, json.dumps({"format": FORMAT, "continues": addresses}).encode())
    return [own, *map(open_store, addresses)]
