"""Completes what was delivered of a job with what its store has, on the farm or here."""

import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from cuda_farm.core import layout
from cuda_farm.core.errors import FarmError, ServiceError, suggestion
from cuda_farm.core.records import CutShort, TaskRecord
from cuda_farm.jobs.events import Emit
from cuda_farm.jobs.history.fetched import FetchedFiles
from cuda_farm.jobs.history.job_files import (
    InStore,
    JobFile,
    chosen,
    files_in,
    files_of,
    listing,
    matches,
    trial_of,
)
from cuda_farm.report.stored import StoredTrial, StoredTrials
from cuda_farm.store.objects import Damaged

Value = TypeVar("Value")
# A running job deletes the content of its old saves and logs, perhaps while they are read.
READ_TRIES = 10
MAX_TRIALS_SUGGESTED = 20
OpenStore = Callable[[], StoredTrials | None]


def bare_plan(job_id: str | None, name: str) -> TaskRecord:
    return {"format": layout.FORMAT, "run": job_id or "", "job_id": job_id, "job_name": name}


class Delivery:
    """`delivered` has the sizes of the files that the job's tasks left in its output folder."""

    def __init__(self, open_store: OpenStore, delivered: Mapping[str, int]) -> None:
        self._delivered = delivered
        self._store: StoredTrials | None = None
        self._trials: list[StoredTrial] = []
        # The report step has already collected all that the store has.
        self._open_store = (lambda: None) if layout.SUMMARY in delivered else open_store

    @property
    def used_the_store(self) -> bool:
        return bool(self._store)

    def files(self) -> list[JobFile]:
        trials = from_store(lambda: store.read() if (store := self._open_store()) else [])
        stored = files_of(trials, delivered=self._delivered)
        return listing(
            {name: each.size for name, each in stored.items()} | dict(self._delivered), trials
        )

    def fetch(
        self,
        into: FetchedFiles,
        paths: Sequence[str],
        emit: Emit,
        *,
        is_final: Callable[[str], bool],
    ) -> set[str]:
        """Fetches from the store, and returns which of the delivered files are wanted too.

        `is_final` tells whether a file that was fetched earlier is the same as the delivered one.
        """

        def attempt() -> set[str]:
            self._store = self._open_store()
            self._trials = self._store.read() if self._store else []
            stored = files_of(self._trials, delivered=self._delivered)
            wanted = chosen([*stored, *self._delivered], paths)
            # The files of one pack follow each other, so that it is read once.
            names = sorted(
                stored.keys() & wanted, key=lambda name: stored[name].entry.get("pack", "")
            )
            into.fetch({name: stored[name] for name in names}, emit)

            # What has expired from the store is all the more worth keeping here.
            known = set(filter(None, map(trial_of, [*stored, *self._delivered])))

            def is_outdated(name: str) -> bool:
                if name in self._delivered:
                    return name in wanted and not is_final(name)
                is_gone = name not in stored and trial_of(name) in known
                return is_gone and _is_among(name, paths)

            into.remove(is_outdated)
            return wanted - stored.keys()

        return from_store(attempt)

    def report(self, into: FetchedFiles, emit: Emit, *, how: CutShort) -> None:
        """After `fetch`, for a job that ended with no report."""
        if self._store:
            with tempfile.TemporaryDirectory() as folder:
                self._store.write_report(self._trials, into.folder, into=Path(folder), how=how)
                into.fetch(files_in(Path(folder)), emit)


def trial_log(open_store: OpenStore, name: str, *, tail: int | None) -> list[str]:
    def read() -> list[str]:
        store = open_store()
        names = [trial["name"] for trial in store.planned] if store else []
        if not store or not names:
            raise FarmError("The job has stored no trial so far.")
        if name not in (*names, *(each.partition("/")[0] for each in names)):  # or a whole step
            hint = suggestion(name, names) if len(names) <= MAX_TRIALS_SUGGESTED else ""
            raise FarmError(f"--trial {name}: the job has no such trial. {hint}".strip())
        trials = store.read(name)
        starts = [f"[{trial.name.partition('/')[2]}] " * bool(trials[1:]) for trial in trials]
        pairs = zip(starts, trials, strict=True)
        return [start + line for start, trial in pairs for line in _log_of(trial, tail)]

    return from_store(read)


def _log_of(trial: StoredTrial, tail: int | None) -> deque[str]:
    if layout.LOG not in trial.files:
        return deque()
    with tempfile.TemporaryDirectory() as folder:
        InStore(trial, layout.LOG).write_to(path := Path(folder, layout.LOG))
        with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
            return deque((line.rstrip("\n") for line in file), tail)


def _is_among(name: str, paths: Sequence[str]) -> bool:
    return not paths or any(matches(name, path) for path in paths)


def from_store(action: Callable[[], Value]) -> Value:
    try:
        for _ in range(READ_TRIES - 1):
            with suppress(Damaged):
                return action()
        return action()
    except Damaged as error:
        raise FarmError(f"The job's store has lost a file, or it has expired: {error}.") from None
    except ServiceError as error:
        raise error.__cause__ or FarmError(str(error)) from None
