"""Holds a SIGTERM back until a training has saved, and then lets it take its course."""

from __future__ import annotations

import os
import signal
import threading
from typing import Any

TERMINATED = 128 + signal.SIGTERM


class HeldSignal:
    """`script_handler` is the one that was set when the script called the framework."""

    _holding: HeldSignal | None = None

    def __init__(self, script_handler: Any) -> None:
        self._script_handler, self.has_come = script_handler, False
        self._replaced: Any = None

    def hold(self) -> None:
        """Only the main thread may set a handler. In another, the runtime's notice still works."""
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) not in (None, self._on_signal):
            self._replaced, HeldSignal._holding = (
                signal.signal(signal.SIGTERM, self._on_signal),
                self,
            )

    def release(self) -> None:
        """A handler that was set after ours stays."""
        if HeldSignal._holding is self:
            HeldSignal._holding = None
            if signal.getsignal(signal.SIGTERM) == self._on_signal:
                signal.signal(signal.SIGTERM, self._replaced)

    def deliver(self) -> None:
        """Returns only if the script has a handler of its own, which lets it go on."""
        self.release()
        self.has_come = False
        if not callable(self._script_handler):
            raise SystemExit(TERMINATED)  # rather than die of it, so that loggers flush
        self._script_handler(signal.SIGTERM, None)

    def _on_signal(self, *_: Any) -> None:
        self.has_come = True


def _release_in_a_fork() -> None:
    """A pool ends its workers with SIGTERM, and would wait for ever."""
    if HeldSignal._holding:
        HeldSignal._holding.release()


os.register_at_fork(after_in_child=_release_in_a_fork)
