"""Keeps a trial's history of starts in the store, so that each restart can be told truthfully.

A worker may vanish without a word. So the history is written when the program starts and then
every few seconds, and one that names no ending is that of a lost worker.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from cuda_farm.core.background import alongside
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.layout import FORMAT, delivered_name
from cuda_farm.core.records import Restart, Stacks, StoredStarts, TrialRecord
from cuda_farm.store.run import Run
from cuda_farm.worker.scheduling.ending import STOP_NOTICE

# A lost worker's time is known to within this.
MIN_BEAT_SECONDS, MAX_BEAT_SECONDS = 2, 10
MAX_NAMED_FILES, MAX_STACKS = 20, 3
FINISHED = "it had finished, and was resumed with changes"

# Whether the program has gone on from a save, if that shows, and the time of that save.
Continuation = Callable[[], tuple[bool | None, float | None]]


class History(NamedTuple):
    """What a batch script is told of the time before this start."""

    first_run: str = ""  # which the others continue
    restarts: int = 0


class Restarts:
    def __init__(self, run: Run, key: str, continuation: Continuation, *, is_on_farm: bool) -> None:
        self._run, self._key, self._continuation = run, key, continuation
        self._unexplained = "its worker was lost" if is_on_farm else "it was killed"
        self._lock, self._storing = threading.Lock(), threading.Lock()
        self._before: StoredStarts | None = None  # the start before this one
        self._now: StoredStarts | None = None
        self._lacking: Sequence[str] = ()
        self.stacks: list[Stacks] = []

    @property
    def all(self) -> list[Restart]:
        return self._now["restarts"] if self._now else []

    @property
    def history(self) -> History:
        return History(self._run.chain[-1].id, len(self.all))

    def load(self, *, has_files: bool, result: TrialRecord | None, lacking: Sequence[str]) -> None:
        """`result` is that of the trial's last start, if that ended the trial."""
        before, self._lacking = self._run.latest_starts(self._key), lacking
        if not before and has_files:  # an earlier release kept no history
            before = StoredStarts(format=FORMAT, run="", restarts=[], ending="it was interrupted")
        if before and result and before["run"] in ("", result["run"]):
            before["ending"] = result["reason"] or FINISHED
        self._now = before
        self.stacks = before.get("stacks", []) if before and before["run"] == self._run.id else []

    def keep_stacks(self, stacks: Stacks) -> None:
        self.stacks = [*self.stacks, stacks][-MAX_STACKS:]

    @contextmanager
    def running(self, *, seconds: float) -> Iterator[None]:
        """Around one start of the program."""
        now = time.time()
        self._before = self._now
        self._now = StoredStarts(format=FORMAT, run=self._run.id, restarts=[], started_at=now)
        self.update()

        def beat(done: threading.Event) -> None:
            pause = 0.0
            while not done.wait(pause):
                self.update()
                self.store()
                pause = min(seconds, MAX_BEAT_SECONDS, max(MIN_BEAT_SECONDS, time.time() - now))

        with alongside(beat):
            yield

    def end(self, cause: str) -> None:
        """Once the program's files have been judged."""
        self.update(cause)
        self._lacking = ()

    def update(self, ending: str | None = None) -> None:
        with self._lock:
            now, before = self._now, self._before
            assert now
            if "ending" in now and ending is None:
                return
            if before:
                restart, now["seconds_kept"] = self._restart(before, now["started_at"])
                now["restarts"] = [*before["restarts"], restart]
            now["alive_at"] = time.time()
            if self.stacks:
                now["stacks"] = self.stacks
            if ending is not None:
                now["ending"] = ending

    def store(self) -> None:
        with self._storing, suppress(ServiceError, OSError):  # the save matters more
            with self._lock:
                now = self._now and self._now.copy()
            if now:
                self._run.write_starts(self._key, now)

    def _restart(self, before: StoredStarts, now: float) -> tuple[Restart, float]:
        """Also the seconds of work that this start began with."""
        continued, saved_at = self._continuation()
        cause = before.get("ending") or self._unexplained
        if cause == STOP_NOTICE and before["run"] != self._run.id:  # a task can't tell which
            cause = "its job was cancelled, or ran out of retries"
        restart = Restart(cause=cause, continued=continued, seconds_lost=None)
        if continued is False and saved_at:
            restart["ignored_its_save"] = True
        if self._lacking:
            restart["lost_files"] = [delivered_name(n) for n in self._lacking[:MAX_NAMED_FILES]]
        if "started_at" not in before:
            return restart, 0
        started_at, ended_at = before["started_at"], max(before["alive_at"], saved_at or 0)
        worked = before.get("seconds_kept", 0) + ended_at - started_at
        lost = worked if continued is False else ended_at - max(saved_at or 0, started_at)
        restart["seconds_lost"] = round(lost, 1)
        if before["run"] == self._run.id:
            restart["seconds_waited"] = round(max(0, now - ended_at), 1)
        return restart, worked - lost
