"""A run in its store: what was asked for, what its tasks share, and each trial's state.

Runs lie side by side in a home, which is a queue's prefix in S3 or a local output folder. They name
each other only by ID, so a home can be moved, and a run copied to another.
"""

import gzip
import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.core.layout import RUN_KEY, STATE
from cuda_farm.core.records import (
    Stamp,
    StoredCurves,
    StoredStarts,
    Summary,
    TaskRecord,
    TrialRecord,
    Work,
)
from cuda_farm.store import format_1, tombstones
from cuda_farm.store.objects import Objects, for_each
from cuda_farm.store.snapshot import FORMAT, TrialState
from cuda_farm.store.store import FolderStore, Store, address_of

READS_AT_ONCE = 16
PLAN_KEY, SPEC_KEY = "plan.json", "spec.json"
# The run of a pipeline's step has the ID JOB.STEP.
STEP_SEPARATOR = "."
TRIALS, CURVES, STARTS = "trials", "curves", "starts"


class Header(TypedDict):
    """`run.json` in the store."""

    format: int
    continues: list[str]  # the IDs of the runs before it, the nearest first
    created_at: NotRequired[float]
    is_copy: NotRequired[bool]  # it ran in another home, and is here for a run that continues it


def job_of(run_id: str) -> str:
    return run_id.partition(STEP_SEPARATOR)[0]


def job_runs_in(home: Store, start: str = "") -> list[str]:
    """The names of its folders, less those of steps."""
    return [name for name in home.folders(start) if STEP_SEPARATOR not in name]


def home_in(output_dir: Path) -> FolderStore:
    return FolderStore(output_dir / STATE)


def home_of_this_task(output_dir: Path) -> Store:
    if bucket := os.environ.get("DEADLINE_JA_S3_BUCKET"):
        from cuda_farm.store.s3_store import S3Store  # boto3 is slow to import

        return S3Store.of_queue(bucket, os.environ["DEADLINE_JA_ROOT_PREFIX"])
    return home_in(output_dir)


class Run:
    def __init__(self, home: Store, store: Store, header: Header | None = None) -> None:
        self.home, self.store = home, store
        if header:
            self._header = header
        self._taken: set[str] = set()
        self._listed: set[str] | None = None

    @classmethod
    def open(cls, home: Store, id: str) -> "Run | None":
        if found := cls._at(home, home.inside(id)):
            return found
        shared = isinstance(home, FolderStore) and cls._at(home, home.inside(format_1.LOCAL_FOLDER))
        return shared if shared and shared.id == id else None

    @classmethod
    def in_folder(cls, output_dir: Path) -> "Run | None":
        """The newest of the local runs in that output folder. None if that one was removed."""
        home = home_in(output_dir)
        runs = [run for name in job_runs_in(home) if (run := cls._at(home, home.inside(name)))]
        continued = {id for run in runs for id in run._header["continues"]}
        latest = [run for run in runs if run.id not in continued]
        if not (newest := max(latest, key=lambda run: run.created_at, default=None)):
            return None
        removed = (tombstones.read_tombstone(home, id) for id in tombstones.removed_in(home))
        is_later = any(each and each["created_at"] > newest.created_at for each in removed)
        return None if is_later or newest.tombstone() else newest

    @classmethod
    def create(cls, home: Store, stamp: Stamp, *, continues: "Run | None" = None) -> "Run":
        """For a task of the run. `continues` is copied into `home`, if it lies elsewhere."""
        earlier = continues.copy_into(home).chain if continues else []
        tombstone = earlier[0].tombstone() if earlier else None
        # All that a run needs is spared, once that run exists.
        if tombstone and not (tombstone["is_whole"] or cls.open(home, stamp["run"])):
            raise tombstones.Removed(earlier[0].id, ", so it can't be continued")
        return cls.after([run for run in earlier if run.id != stamp["run"]], home, stamp)

    @classmethod
    def after(cls, earlier: list["Run"], home: Store, stamp: Stamp) -> "Run":
        """Creates one that continues just those runs of its home."""
        header = Header(
            format=FORMAT, continues=[run.id for run in earlier], created_at=time.time()
        )
        run = cls(home, home.inside(stamp["run"]), header)
        run.store.write(RUN_KEY, json.dumps(header).encode())
        run.stamp, run.chain = stamp, [run, *earlier]
        return run

    @classmethod
    def of_task(cls, home: Store, stamp: Stamp) -> "Run":
        """For a later step of the job that created it. It reads nothing until it is asked to."""
        run = cls(home, home.inside(stamp["run"]))
        run.stamp = stamp
        return run

    @classmethod
    def _at(cls, home: Store, store: Store) -> "Run | None":
        header: Header | None = json.loads(store.read(RUN_KEY) or "null")
        if header and header["format"] > FORMAT:
            raise FarmError(f"A later cuda-farm made the run in {store.address}. Use that one.")
        return cls(home, store, header) if header else None

    @cached_property
    def _header(self) -> Header:
        return cast(Header, self._read_json(RUN_KEY) or Header(format=FORMAT, continues=[]))

    @cached_property
    def id(self) -> str:
        name = self.folder_name
        return format_1.local_id(self.store, self.plan()) if name == format_1.LOCAL_FOLDER else name

    @property
    def folder_name(self) -> str:
        """Its ID, except for a local run of format 1."""
        return Path(self.store.address).name

    @property
    def created_at(self) -> float:
        """0 for a run of format 1."""
        return self._header.get("created_at", 0)

    @property
    def is_copy(self) -> bool:
        """Earlier releases marked none, but a farm's run in a folder is one, and the reverse."""
        is_foreign = self.folder_name.startswith("job-") == isinstance(self.home, FolderStore)
        return self._header.get("is_copy", is_foreign)

    def tombstone(self) -> tombstones.Tombstone | None:
        """A removed run still opens for as long as another needs a part of it."""
        return tombstones.read_tombstone(self.home, self.folder_name)

    def last_written_at(self) -> float:
        return max((item.written_at for item in self.store.listing().values()), default=0)

    def size(self) -> int:
        return sum(item.size for item in self.store.listing().values())

    @property
    def is_of_format_1(self) -> bool:
        return self._header["format"] == 1

    @cached_property
    def chain(self) -> list["Run"]:
        """This run, then those that it continues and that haven't expired, the nearest first."""

        def opened(name: str) -> Run | None:
            if not {"/", "\\"} & set(name):
                return Run.open(self.home, name)
            store = format_1.earlier_store(name, self.home, self.store, self.plan())
            home = FolderStore(store.folder.parent) if isinstance(store, FolderStore) else self.home
            return Run._at(home, store)

        return [self, *filter(None, map(opened, self._header["continues"]))]

    @cached_property
    def stamp(self) -> Stamp | None:
        """What a result must have, to count for this run. The first release stored none."""
        return plan.get("stamp") if (plan := self.plan()) else None

    def copy_into(self, home: Store) -> "Run":
        """Copies it there, with the runs that it continues, unless they are there already."""
        for place, run in reversed(list(enumerate(self.chain))):
            if not run.is_in(home):
                run._copy_to(home, continues=self.chain[place + 1 :])
        chain = list(filter(None, (Run.open(home, each.id) for each in self.chain)))
        chain[0].chain = chain
        return chain[0]

    def is_in(self, home: Store) -> bool:
        """A copy that was removed there doesn't count."""
        if address_of(home) == address_of(self.home):
            return True
        there = Run.open(home, self.id)
        return there is not None and not there.tombstone()

    def _copy_to(self, home: Store, *, continues: list["Run"]) -> None:
        """The header goes last, so a copy that was cut short is made again."""
        store = home.inside(self.id)
        keys = [key for key in self.store.all_keys() if key != RUN_KEY]
        for_each(lambda key: store.copy(key, self.store), keys)
        if tombstone := self.tombstone():
            tombstones.write_tombstone(home, self.id, tombstone)
        header = self._header | {"continues": [run.id for run in continues], "is_copy": True}
        store.write(RUN_KEY, json.dumps(header).encode())
        if not tombstone and tombstones.read_tombstone(home, self.id):
            tombstones.delete_tombstone(home, self.id)

    def spec(self) -> dict[str, Any] | None:
        return cast(dict[str, Any] | None, self._read_json(SPEC_KEY))

    def write_spec(self, spec: dict[str, Any]) -> None:
        self._write_json(SPEC_KEY, spec)

    def plan(self) -> TaskRecord | None:
        """The first release stored none."""
        return cast(TaskRecord | None, self._read_json(PLAN_KEY))

    def write_plan(self, plan: TaskRecord) -> None:
        self._write_json(PLAN_KEY, plan)

    def summary(self) -> Summary | None:
        """The one that its report step made."""
        return cast(Summary | None, self._read_json(self._summary_key))

    def write_summary(self, summary: Summary) -> None:
        self._write_json(self._summary_key, summary)

    @property
    def _summary_key(self) -> str:
        return f"summaries/{self.stamp['run'] if self.stamp else self.id}"

    def trial_keys(self, *, anew: bool = False) -> set[str]:
        """The trials that have a state in this run's own store."""
        if self._listed is None or anew:
            kinds = format_1.KINDS if self.is_of_format_1 else [TRIALS]
            self._listed = {key for kind in kinds for key in self.store.names(kind)}
        return self._listed

    def trial_state(self, key: str) -> TrialState | None:
        if self.is_of_format_1:
            return format_1.trial_state(self.store, key)
        return cast(TrialState | None, self._read_json(f"{TRIALS}/{key}"))

    def objects(self, key: str) -> Objects:
        return Objects(self.store, key)

    def latest(self, key: str) -> tuple["Run", TrialState] | None:
        """The trial's state in the nearest run that had one when the trials were last listed."""
        holder = next((run for run in self.chain if key in run.trial_keys()), None)
        return (holder, state) if holder and (state := holder.trial_state(key)) else None

    def finished(self, keys: Collection[str]) -> dict[str, TrialRecord]:
        """The trials that needn't run: ended in this run, or done earlier as the same work."""
        stored = self.trial_keys(anew=True).union(*(run.trial_keys() for run in self.chain))
        wanted = sorted(stored.intersection(keys))

        def result(key: str) -> TrialRecord | None:
            found = self.latest(key)
            return self.result_in(found[1]) if found else None

        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            return {k: r for k, r in zip(wanted, pool.map(result, wanted), strict=True) if r}

    def result_in(self, state: TrialState) -> TrialRecord | None:
        """None unless it counts for this run."""
        record, stamp = state.get("result"), self.stamp
        if not (record and stamp) or record["run"] == stamp["run"]:
            return record
        if record["command"] != stamp["command"] or record["status"] not in ("succeeded", "pruned"):
            return None
        if "work" in record:
            return record if record["work"] == stamp.get("work") else None
        if "work" in stamp:
            is_taken = stamp.get("takes_older") and "inputs" not in record
            return {**record, "began_at": ""} if is_taken else None
        return record if record.get("inputs", stamp.get("inputs")) == stamp.get("inputs") else None

    def name_of_work(self, metric: str) -> str:
        """The same for runs whose values of that metric can be compared."""
        stamp = self.stamp
        assert stamp
        work = "" if stamp.get("takes_older") else stamp.get("work", "")
        return hashlib.sha256(json.dumps([stamp["command"], work, metric]).encode()).hexdigest()[
            :16
        ]

    def curves(self, key: str) -> StoredCurves | None:
        content = self.store.read(f"{CURVES}/{key}")
        return cast(StoredCurves, json.loads(gzip.decompress(content))) if content else None

    def latest_curves(self, key: str) -> StoredCurves | None:
        return next(filter(None, (run.curves(key) for run in self.chain)), None)

    def write_curves(self, key: str, curves: StoredCurves) -> None:
        content = json.dumps(curves, separators=(",", ":")).encode()
        self.store.write(f"{CURVES}/{key}", gzip.compress(content, 1))

    def keys_with_curves(self) -> list[str]:
        return self.store.names(CURVES)

    def latest_starts(self, key: str) -> StoredStarts | None:
        """As last listed, so that a trial which has never run can start while S3 is down."""
        runs = (run for run in self.chain if key in run._started_keys or key in run.trial_keys())
        found = (run._read_json(f"{STARTS}/{key}") for run in runs)
        return cast(StoredStarts | None, next(filter(None, found), None))

    @cached_property
    def _started_keys(self) -> set[str]:
        return set(self.store.names(STARTS))

    def write_starts(self, key: str, starts: StoredStarts) -> None:
        self._write_json(f"{STARTS}/{key}", starts)

    def own_claims(self, names: set[str], worker: int) -> set[str]:
        """Those of the trials `names` that an earlier attempt of this task took."""
        self._taken = set(self.store.names("claims"))
        own = {n for n in names & self._taken if self.store.read(f"claims/{n}") == b"%d" % worker}
        self._taken -= own
        return own

    def claim(self, name: str, worker: int) -> bool:
        if name in self._taken:
            return False
        if self.write_once(f"claims/{name}", str(worker)) == str(worker):
            return True
        # Tasks take trials in order, so the next ones have probably gone too.
        self._taken.update(self.store.names("claims", page_after=name))
        return False

    def started_at(self) -> float:
        """When the run's first task was ready to work."""
        return float(self.write_once("started", str(time.time())))

    def agree_on(self, name: str, find: Callable[[], str]) -> str:
        """The value that the first of the run's tasks found."""
        return self.read(f"agreed/{name}") or self.write_once(f"agreed/{name}", find())

    def work(self) -> Work | None:
        """Earlier releases stored none."""
        return cast(Work | None, self._read_json("agreed/work"))

    def agree_on_work(self, find: Callable[[], Work]) -> Work:
        return cast(Work, json.loads(self.agree_on("work", lambda: json.dumps(find()))))

    def is_first_to(self, deed: str) -> bool:
        return bool(self.store.replace(f"once/{deed}", b"", None))

    def count(self, event: str) -> int:
        """Notes that it has happened again, and returns how often it now has."""
        self.store.write(f"{event}/{uuid.uuid4().hex}", b"")
        return len(self.store.names(event))

    def read(self, key: str) -> str | None:
        """This and the next three are for the notes that a run's tasks leave for each other."""
        return None if (content := self.store.read(key)) is None else content.decode()

    def write(self, key: str, text: str) -> None:
        self.store.write(key, text.encode())

    def names(self, folder: str) -> list[str]:
        return self.store.names(folder)

    def write_once(self, key: str, text: str) -> str:
        """Writes only if the key is new. Returns what the key holds afterwards."""
        if self.store.replace(key, text.encode(), None):
            return text
        if (found := self.read(key)) is None:
            raise Unreachable(f"another write of {key} is under way")
        return found

    def _read_json(self, key: str) -> object:
        return json.loads(self.store.read(key) or "null")

    def _write_json(self, key: str, content: object) -> None:
        self.store.write(key, json.dumps(content).encode())
