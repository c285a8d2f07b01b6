"""Measures how fast a trial's content reaches the store, and lets an upload be given up."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cuda_farm.core.errors import Unreachable

# Until one has been measured: a modest lab's line, which errs towards uploading early.
ASSUMED_BYTES_A_SECOND = 10 * 2**20
# A smaller or quicker upload measures the requests' delay, and not the line.
MIN_MEASURED_BYTES, MIN_MEASURED_SECONDS = 2**23, 2


class Abandoned(Unreachable):
    def __init__(self) -> None:
        super().__init__("an upload made way for a more urgent one")


class UploadMeter:
    def __init__(self) -> None:
        self.rate: float | None = None  # in bytes a second
        self.remaining_bytes = self._sent = 0
        self._started, self._lock = 0.0, threading.Lock()
        self.give_up = threading.Event()

    def seconds_for(self, size: int) -> float:
        return size / (self.rate or ASSUMED_BYTES_A_SECOND)

    @contextmanager
    def measuring(self, size: int) -> Iterator[None]:
        self.remaining_bytes, self._sent, self._started = size, 0, time.monotonic()
        try:
            yield
        finally:
            self.remaining_bytes = 0

    def skip(self, size: int) -> None:
        """So many bytes turn out not to need sending."""
        with self._lock:
            self.remaining_bytes -= size

    def advance(self, size: int) -> bool:
        """Returns whether to go on."""
        with self._lock:
            self._sent += size
            self.remaining_bytes -= size
            seconds = time.monotonic() - self._started
            is_whole = not self.remaining_bytes and self._sent >= MIN_MEASURED_BYTES
            if is_whole or (seconds >= MIN_MEASURED_SECONDS and self._sent >= 2**20):
                self.rate = self._sent / seconds
        return not self.give_up.is_set()
