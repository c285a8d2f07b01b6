"""Stops a run before its workers have cost more than MaxCost.

Each session notes in the store how long it has had its worker, so the count holds over several
workers and over retries, with no client attached.
"""

import hashlib
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from cuda_farm.core.background import alongside
from cuda_farm.core.errors import FarmError, ServiceError
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.store.objects import in_threads
from cuda_farm.store.retry import with_retries
from cuda_farm.store.run import Run
from cuda_farm.worker.execution.halt import NOTICE_SECONDS, Halt, Reason

SPENT = "spent"
NOTE_SECONDS, LEAST_SECONDS = 60, 0.25
# Saving, uploading and the report take time too. No more than this share of the cap is kept for it.
MOST_RESERVED = 0.1


class Spent(TypedDict):
    """`spent/SESSION` in the store."""

    seconds: float
    at: float
    has_ended: bool
    usd_per_hour: NotRequired[float]  # the steps of a pipeline each have their own


def seconds_left(allowed: float, sessions: list[Spent], now: float) -> float:
    """Of all workers' time together, until they must begin to stop."""
    # One that has fallen silent was lost, some time before its next note was due.
    since = [max(0, now - each["at"]) for each in sessions if not each["has_ended"]]
    spent = sum(each["seconds"] for each in sessions) + sum(min(s, NOTE_SECONDS) for s in since)
    running = sum(seconds < 2 * NOTE_SECONDS for seconds in since)
    return allowed - spent - min(NOTICE_SECONDS * running, MOST_RESERVED * allowed)


class Spending:
    """`may_stop` is false for a node that leaves that to its leader, once it is ready."""

    def __init__(
        self, run: Run, spec: RunSpec, session: Path, halt: Halt, *, may_stop: bool
    ) -> None:
        self._run, self._spec, self._halt, self._may_stop = run, spec, halt, may_stop
        self._name = hashlib.sha256(bytes(session)).hexdigest()[:16]
        # The session has fetched the inputs and installed the conda packages before any task.
        self._began_at = time.time()
        with suppress(OSError):
            self._began_at = min(path.lstat().st_ctime for path in (session, *session.iterdir()))
        self._others: dict[str, Spent] = {}
        self._read_at = 0.0

    @contextmanager
    def counting(self) -> Iterator[None]:
        if not self._spec.max_cost:
            yield
            return
        if not self._spec.usd_per_hour:
            raise FarmError(f"MaxCost = {self._spec.max_cost:g} needs a price. Set UsdPerHour.")
        with_retries(self._read, what="the start")
        pause = self._check()
        with alongside(lambda done: self._count(done, pause), wait_seconds=3):
            yield

    def _count(self, done: threading.Event, pause: float) -> None:
        self._note(has_ended=False)
        while not done.wait(min(pause, NOTE_SECONDS)):
            self._note(has_ended=False)
            with suppress(ServiceError, OSError):  # what was last read stands
                if time.time() >= self._read_at + pause:
                    self._read()
            pause = self._check()
        self._note(has_ended=True)

    def _check(self) -> float:
        """Returns half of the least time in which all workers together could reach the cap."""
        spec, rate = self._spec, self._spec.usd_per_hour
        sessions = [
            each | {"seconds": each["seconds"] * each.get("usd_per_hour", rate) / rate}
            for each in (*self._others.values(), self._own(has_ended=False))
        ]
        left = seconds_left(3600 * spec.max_cost / rate, sessions, time.time())
        if left <= 0 and (self._may_stop or self._halt.is_preparing):
            self._halt.after(0, Reason.MAX_COST)
        return max(LEAST_SECONDS, left / spec.workers / 2) if left > 0 else NOTE_SECONDS

    def _own(self, *, has_ended: bool) -> Spent:
        seconds, rate = time.time() - self._began_at, self._spec.usd_per_hour
        return Spent(seconds=seconds, at=time.time(), has_ended=has_ended, usd_per_hour=rate)

    def _note(self, *, has_ended: bool) -> None:
        with suppress(ServiceError, OSError):
            self._run.write(f"{SPENT}/{self._name}", json.dumps(self._own(has_ended=has_ended)))

    def _read(self) -> None:
        names = [name for name in self._run.names(SPENT) if name != self._name]
        texts = in_threads(lambda name: self._run.read(f"{SPENT}/{name}"), names)
        self._others = {n: json.loads(t) for n, t in zip(names, texts, strict=True) if t}
        self._read_at = time.time()
