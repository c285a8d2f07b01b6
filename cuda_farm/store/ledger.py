"""What a run's tasks share: which task took each trial, and how the finished ones ended."""

import gzip
import hashlib
import json
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import (
    CHECKPOINTS_KEY,
    CURVES_KEY,
    FORMAT,
    OUTPUTS_KEY,
    PLAN_KEY,
    RUN_KEY,
)
from cuda_farm.core.records import (
    Manifest,
    Stamp,
    StoredCurves,
    StoredResult,
    StoredRun,
    TaskRecord,
    TrialRecord,
)
from cuda_farm.store.store import Store, open_store

RESULTS = "results"
READS_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True)
class Result:
    record: TrialRecord
    store: Store


class Ledger:
    """`stores` are this run's own, then those of the runs that it continues, nearest first."""

    def __init__(
        self, stores: list[Store], *, run_id: str, fingerprint: str, inputs: str = ""
    ) -> None:
        self.stores, self.store = stores, stores[0]
        self._run_id, self._fingerprint = run_id, fingerprint
        self._inputs = inputs
        self._with_outputs: set[str] = set()
        self._claims = f"claims/{run_id}"
        self._taken: set[str] = set()
        self._checkpoint_stores: dict[str, Store] = {}

    @classmethod
    def of_plan(cls, stores: list[Store], plan: TaskRecord) -> "Ledger":
        stamp = plan["stamp"]
        return cls(
            stores, run_id=plan["run"], fingerprint=stamp["command"], inputs=stamp.get("inputs", "")
        )

    def finished(self, keys: set[str]) -> dict[str, Result]:
        """The trials that needn't run: ended in this run, or done earlier by the same command."""
        holders = {key: store for store in self.stores[::-1] for key in store.names(RESULTS)}
        wanted = sorted(keys & holders.keys())
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            records = pool.map(lambda key: self._result(holders[key], key)["record"], wanted)
            return {
                key: Result(record=record, store=holders[key])
                for key, record in zip(wanted, records, strict=True)
                if self.counts(record)
            }

    def counts(self, record: TrialRecord) -> bool:
        has_same_inputs = record.get("inputs", self._inputs) == self._inputs
        is_same_work = record["command"] == self._fingerprint and has_same_inputs
        is_done = record["status"] in ("succeeded", "pruned")
        return record["run"] == self._run_id or (is_done and is_same_work)

    def name_of_work(self, metric: str) -> str:
        """The same for runs whose values of that metric can be compared."""
        work = json.dumps([self._fingerprint, self._inputs, metric])
        return hashlib.sha256(work.encode()).hexdigest()[:16]

    def files_of(self, key: str, result: Result) -> Manifest:
        return dict(self._result(result.store, key)["files"])

    def publish(self, key: str, record: TrialRecord, files: Manifest) -> None:
        document: StoredResult = {"format": FORMAT, "record": record, "files": files}
        self.store.write(f"{RESULTS}/{key}", json.dumps(document).encode())

    def publish_curves(self, key: str, curves: StoredCurves) -> None:
        content = gzip.compress(json.dumps(curves, separators=(",", ":")).encode(), 1)
        self.store.write(f"{CURVES_KEY}/{key}", content)

    def stamp(self) -> Stamp:
        """What a record needs, for `finished` to judge it."""
        stamp = Stamp(run=self._run_id, command=self._fingerprint)
        return stamp | {"inputs": self._inputs} if self._inputs else stamp

    def publish_plan(self, plan: TaskRecord) -> bool:
        """For clients. Returns whether the inputs differ from those of the run before."""
        earlier = next(filter(None, map(read_plan, self.stores)), None)
        self.store.write(PLAN_KEY, json.dumps(plan).encode())
        return earlier is not None and earlier["stamp"].get("inputs", "") != self._inputs

    def count_host_fault(self) -> int:
        """Returns how many the run has now met."""
        self.store.write(f"faults/{self._run_id}/{uuid.uuid4().hex}", b"")
        return len(self.store.names(f"faults/{self._run_id}"))

    def find_checkpoints(self) -> None:
        """Once, at the start: after that a trial with no checkpoint can start without the store."""
        self._checkpoint_stores = {
            key: store for store in self.stores[::-1] for key in store.names(CHECKPOINTS_KEY)
        }
        self._with_outputs = set(self.store.names(OUTPUTS_KEY))

    def has_outputs(self, key: str) -> bool:
        """Whether an earlier attempt stored some, and no checkpoint."""
        return key in self._with_outputs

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

    def agree_on(self, name: str, find: Callable[[], str]) -> str:
        """The value that the first of the run's tasks found."""
        key = f"agreed/{self._run_id}/{name}"
        return (self.store.read(key) or self.store.create(key, find().encode())).decode()

    def _result(self, store: Store, key: str) -> StoredResult:
        return cast(StoredResult, json.loads(store.read(f"{RESULTS}/{key}") or "{}"))


def read_curves(store: Store, key: str) -> StoredCurves | None:
    content = store.read(f"{CURVES_KEY}/{key}")
    return cast(StoredCurves, json.loads(gzip.decompress(content))) if content else None


def read_plan(store: Store) -> TaskRecord | None:
    """A run that d348f9a stored has none."""
    return cast(TaskRecord | None, json.loads(store.read(PLAN_KEY) or "null"))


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
        run: StoredRun = json.loads(document)
        if run["format"] > FORMAT:
            raise FarmError(f"Resume = {resume}: a later cuda-farm made that run. Use that one.")
        chain = dict.fromkeys([earlier, *run["continues"]])
        addresses = [address for address in chain if address != own.address]
    own.write(RUN_KEY, json.dumps(StoredRun(format=FORMAT, continues=addresses)).encode())
    return [own, *map(open_store, addresses)]
