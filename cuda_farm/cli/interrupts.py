"""Turns Ctrl-C into something to check for, so that it can't land in the middle of a line."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupts:
    """A context manager. A second Ctrl-C before the first was noticed acts as it usually does.

    With `also_on_termination` it takes SIGTERM and SIGHUP too, and never raises, since that
    would leave a local job running.
    """

    def __init__(self, *, also_on_termination: bool = False) -> None:
        names = ("SIGINT", "SIGTERM", "SIGHUP") if also_on_termination else ("SIGINT",)
        self._signals = [getattr(signal, name) for name in names if hasattr(signal, name)]
        self._may_break_in = not also_on_termination
        self._pending = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        # One that is ignored stays so: that is how nohup works.
        wanted = [n for n in self._signals if signal.getsignal(n) != signal.SIG_IGN]
        self._earlier = {number: signal.signal(number, self._receive) for number in wanted}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    @staticmethod
    @contextmanager
    def suspended() -> Iterator[None]:
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, earlier)

    def take(self) -> bool:
        pending, self._pending = self._pending, False
        return pending

    def sleep(self, seconds: float) -> None:
        """Ends early on an interrupt."""
        until = time.monotonic() + seconds
        while not self._pending and time.monotonic() < until:
            time.sleep(0.05)

    def _receive(self, number: int, frame: object) -> None:
        if self._pending and self._may_break_in:
            raise KeyboardInterrupt
        self._pending = True
