"""The value that each trial had at each rung of a sweep, and whether it went on from there."""

import threading
import time
from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from cuda_farm.store.run import Run

# One more value matters less the more there are, so a long list is read again less often.
SECONDS_AN_ENTRY = 0.01
_VERDICTS = ("stops", "goes-on")


class Entry(NamedTuple):
    value: float
    goes_on: bool


class Rungs:
    """An entry is the name of an empty object, so one listing reads a thousand of them.

    Only the trials in `keys` count. `is_shared` says that other tasks write entries too.
    """

    def __init__(self, run: Run, metric: str, keys: Container[str], *, is_shared: bool) -> None:
        self._run, self._keys, self._is_shared = run, keys, is_shared
        self._folder = f"rungs/{run.name_of_work(metric)}"
        self._entries: dict[int, dict[str, Entry]] = defaultdict(dict)
        self._listed_at: dict[int, float] = {}
        self._unsent: set[str] = set()
        self.lock = threading.RLock()  # never held while the store is asked

    def refresh(self, rung: int) -> None:
        now, listed_at = time.monotonic(), self._listed_at.get(rung)
        if listed_at is not None:
            rest = SECONDS_AN_ENTRY * len(self._entries[rung])
            if not self._is_shared or now < listed_at + rest:
                return
        runs = self._run.chain if listed_at is None else [self._run]
        names = [name for run in runs for name in run.names(f"{self._folder}/{rung}")]
        with self.lock:
            for key, value, verdict in (name.split("_") for name in names):
                if key in self._keys:
                    entry = Entry(float(value), bool(_VERDICTS.index(verdict)))
                    self._entries[rung].setdefault(key, entry)
            self._listed_at[rung] = now

    def at(self, rung: int) -> dict[str, Entry]:
        """By the trial's key. Hold the lock while using it."""
        return self._entries[rung]

    def enter(self, rung: int, key: str, entry: Entry) -> None:
        """A trial's first entry stands."""
        with self.lock:
            if self._entries[rung].setdefault(key, entry) is entry:
                value = repr(entry.value).replace("+", "")
                self._unsent.add(f"{self._folder}/{rung}/{key}_{value}_{_VERDICTS[entry.goes_on]}")

    def send(self) -> None:
        with self.lock:
            unsent = sorted(self._unsent)
        for name in unsent:
            self._run.write(name, "")
            with self.lock:
                self._unsent.discard(name)
