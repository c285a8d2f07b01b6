"""Why a task must stop early, and how long it has left."""

import json
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from enum import Enum
from pathlib import Path

# The bundles' notifyPeriodInSeconds, and about what a spot notice gives.
NOTICE_SECONDS = 120
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Reason(Enum):
    SIGNAL = "the job was interrupted or cancelled"
    MAX_HOURS = "the time limit passed"
    MAX_COST = "the cost cap was reached"
    TASK_LIMIT = "the task is near the service's five-day limit"
    WORKER_LIMIT = "the worker is near the service's seven-day limit"
    HOST_FAULT = "this host can't go on"
    NODE_LOST = "another node was interrupted"
    SUPERSEDED = "a later attempt has taken over"
    # These stop no other trial.
    PRUNED = "the trial has fallen behind"
    STALLED = "it had stalled"
    TIME_LIMIT = "its #SBATCH --time ran out"
    REQUEUED = "it had requeued itself"


# The user's own limits, which end the run or a trial.
LIMITS = (Reason.MAX_HOURS, Reason.MAX_COST, Reason.TIME_LIMIT)
# After these the task is tried again, and the service uploads nothing of it.
INTERRUPTIONS = (
    Reason.SIGNAL,
    Reason.TASK_LIMIT,
    Reason.WORKER_LIMIT,
    Reason.NODE_LOST,
    Reason.SUPERSEDED,
)


class OutOfMoney(BaseException):
    """MaxCost was reached before any trial could start. Like Ctrl-C, it passes most handlers."""


class Halt:
    def __init__(self, session: Path) -> None:
        self.reason: Reason | None = None
        self._session = session
        self._killed_at, self.is_preparing = math.inf, False

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """An install or a download looks at no reason, so MaxCost breaks into it."""

        def break_in(*_: object) -> None:
            if self.is_preparing and self.reason is Reason.MAX_COST:
                signal.alarm(1)  # again, for a pool that waits for its downloads on the way out
                raise OutOfMoney(f"{self.reason.value} before the program could start.")

        signal.signal(signal.SIGALRM, break_in)
        self.is_preparing = True
        try:
            break_in()
            yield
        finally:
            self.is_preparing = False
            signal.alarm(0)

    def listen(self) -> None:
        for number in _SIGNALS:
            signal.signal(number, lambda *_: self._on_signal())

    def after(self, seconds: float, reason: Reason) -> None:
        def expire() -> None:
            self.reason = self.reason or reason
            if self.is_preparing and reason is Reason.MAX_COST:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)

        if seconds <= 0:
            expire()
            return
        alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
        alarm.daemon = True
        alarm.start()

    @property
    def seconds_left(self) -> float:
        """Until SIGKILL."""
        return self._killed_at - time.time()

    @property
    def grace_seconds(self) -> float:
        """Half of the notice is the program's, to save. The other half is for the upload."""
        return max(0.1, min(self.seconds_left, NOTICE_SECONDS) / 2)

    def _on_signal(self) -> None:
        killed_at = time.time() + NOTICE_SECONDS
        # The OpenJD runtime writes this just before it signals.
        with suppress(OSError, ValueError, KeyError):
            notice = json.loads((self._session / "cancel_info.json").read_text())
            killed_at = datetime.fromisoformat(notice["NotifyEnd"]).timestamp()
        self._killed_at, self.reason = min(self._killed_at, killed_at), Reason.SIGNAL
