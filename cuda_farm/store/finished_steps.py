"""Finds a step that has already done some work, so that it isn't done again."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core.contents import DATA, Contents, differences
from cuda_farm.core.records import PlannedTrial, Work
from cuda_farm.spec.work import STEP_INPUTS, key_without_versions, versions_in
from cuda_farm.store.objects import BLOBS, objects_of
from cuda_farm.store.run import READS_AT_ONCE, Run
from cuda_farm.store.snapshot import TrialState
from cuda_farm.store.store import FolderStore, Store

# In a farm's home, or among this user's settings.
FOLDER = "finished-steps"
MAX_CANDIDATES = 20


class DoneTrial(NamedTuple):
    planned: PlannedTrial
    holder: Run
    state: TrialState


def done_trials(run: Run, planned: Sequence[PlannedTrial]) -> list[DoneTrial]:
    """Those that have ended well, in the run or in one that it continues."""

    def done(trial: PlannedTrial) -> DoneTrial | None:
        record = run.result_in(found[1]) if (found := run.latest(trial["key"])) else None
        is_done = record and record["status"] in ("succeeded", "pruned")
        return DoneTrial(trial, *found) if found and is_done else None

    for each in run.chain:
        each.trial_keys(anew=True)
    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        return list(filter(None, pool.map(done, planned)))


@dataclass(frozen=True)
class Start:
    """The runs that a step's run is to continue."""

    runs: list[Run]
    work: Work | None = None  # theirs, if it is the step's own
    done: Sequence[DoneTrial] = ()
    note: str = ""  # on the checkpoints of other work

    def copied_into(self, home: Store) -> list[str]:
        """Their IDs."""
        if self.runs:
            self.runs[0].chain = self.runs
            self.runs[0].copy_into(home)
        return [run.id for run in self.runs]


class FinishedSteps:
    """An index of them, by the keys of their work. Each entry names a run and its home."""

    def __init__(self, index: Store, home: Store | None = None) -> None:
        """Without `home`, each run lies in a folder of this machine."""
        self._index, self._home = index, home

    @classmethod
    def of_farm(cls, home: Store) -> "FinishedSteps":
        return cls(home.inside(FOLDER), home)

    def add(self, home: Store, run_id: str, made_of: Start) -> None:
        """Not if it went on from a save of other code, since a clean run might end otherwise."""
        keys = {run.stamp and run.stamp.get("work") for run in made_of.runs}
        if made_of.work and len(keys) == 1:
            name = f"{key_without_versions(made_of.work)}/{time.time_ns():020}-{run_id}"
            self._index.write(name, b"" if self._home else bytes(Path(home.address)))

    def start_for(
        self,
        work: Work,
        planned: Sequence[PlannedTrial],
        *,
        versions: Callable[[], Contents],
        resumed: Run | None,
        force: bool,
    ) -> Start:
        """`resumed` is the step's run in the job that this one resumes. `force` takes no other."""
        key, best, own = key_without_versions(work), Start([]), None
        for run in islice(
            chain(filter(None, [resumed]), () if force else self._listed(key)), MAX_CANDIDATES
        ):
            if not ((theirs := run.work()) and key_without_versions(theirs) == key):
                continue
            # A step that finished can't have needed a package that was installed afterwards.
            if (needed := versions_in(theirs)) and not needed.items() <= versions().items():
                continue
            if not _is_intact(done := done_trials(run, planned)):
                continue
            # Without the others, so that reusing a step again and again makes no long chain.
            holders = {trial.holder.id for trial in done}
            rest = [each for each in run.chain[1:] if each.id in holders or run is resumed]
            found = Start([run, *rest], theirs, done)
            if len(done) == len(planned):
                return found
            own = found if run is resumed else own
            best = found if len(done) > len(best.done) else best
        if own or not (resumed and _is_unfinished_with_saves(resumed)):
            return own or best
        before = resumed.work() or work
        if changed := differences(_inputs_in(before), _inputs_in(work)):
            note = f"It starts afresh, without its checkpoints: {changed[0]} has changed."
            return replace(best, note=note)
        note = "Its code or settings have changed. It continues from its checkpoints."
        return Start(resumed.chain, note=note)

    def _listed(self, key: str) -> Iterator[Run]:
        """The newest first."""
        for name in sorted(self._index.names(key), reverse=True):
            home = self._home or FolderStore(Path(self._read_path(f"{key}/{name}")))
            if (run := Run.open(home, name.partition("-")[2])) and not run.tombstone():
                yield run

    def _read_path(self, key: str) -> str:
        return (self._index.read(key) or b"").decode(errors="surrogateescape")


def _is_intact(done: Sequence[DoneTrial]) -> bool:
    """A bucket's files expire, and a local store shares large ones with outputs that get edited."""
    listings = {run.id: run.store.listing() for run in {trial.holder for trial in done}}
    for planned, holder, state in done:
        folder, listing = f"{BLOBS}/{planned['key']}", listings[holder.id]
        for entry in state["snapshots"][0]["files"].values():
            for key in (f"{folder}/{name}" for name in objects_of(entry)):
                is_whole_file = key.endswith(entry["hash"]) and "pack" not in entry
                if key not in listing or (
                    is_whole_file
                    and (
                        listing[key].size != entry["size"]
                        or holder.store.was_edited(key, after_ns=entry["mtime_ns"])
                    )
                ):
                    return False
    return True


def _inputs_in(work: Work) -> Contents:
    parts = (work["given"] | work["found"]).items()
    return {name: each for name, each in parts if name == STEP_INPUTS or name.startswith(DATA)}


def _is_unfinished_with_saves(resumed: Run) -> bool:
    """After an edit, a step that had finished starts from nothing."""
    planned = plan["sweep"]["trials"] if (plan := resumed.plan()) else []
    done = {trial.planned["key"] for trial in done_trials(resumed, planned)}
    states = (resumed.latest(trial["key"]) for trial in planned if trial["key"] not in done)
    snapshots = (found[1]["snapshots"][0] for found in states if found)
    return any(each["save"].get("is_checkpoint") or "hooked" in each for each in snapshots)
