"""Does for one start of a batch script what Slurm would: its time limit, signal and requeue."""

import json
import math
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from cuda_farm.core.console import duration, say
from cuda_farm.spec.batch_job import BatchJob
from cuda_farm.worker.execution.halt import Reason
from cuda_farm.worker.execution.processes import ProcessTree, send
from cuda_farm.worker.slurm import allocation

POLL_SECONDS = 0.05


class BatchWatch:
    def __init__(self, job: BatchJob, tree: ProcessTree, folder: Path, *, label: str) -> None:
        self._job, self._tree, self._folder, self._label = job, tree, folder, label
        self._ends_at = time.monotonic() + (job.seconds or math.inf)
        self._is_signal_due, self._has_signalled = bool(job.signal), False

    def reason_to_stop(self) -> Reason | None:
        """Call it often. It sends the signal when that is due."""
        left = self._ends_at - time.monotonic()
        if self._is_signal_due and left <= self._job.signal_seconds:
            self._signal(f"{duration(max(0, left))} before its --time passes")
        if (self._folder / allocation.REQUEUE).exists():
            return Reason.REQUEUED
        return Reason.TIME_LIMIT if left <= 0 else None

    def reason_for_exit(self) -> Reason | None:
        """A script that ends after its signal has most likely saved, and not finished."""
        if (self._folder / allocation.REQUEUE).exists():
            return Reason.REQUEUED
        return Reason.TIME_LIMIT if self._has_signalled else None

    def warn(self, *, seconds: float, has_saved: bool) -> None:
        """Before an interruption, gives it its signal and the time to act on that.

        `has_saved` says that a hook has stopped its training, so that its tasks need no signal.
        """
        is_needless = has_saved and not self._job.signals_the_script
        if self._is_signal_due and not is_needless:
            self._signal("so that it can save")
        give_up_at = time.monotonic() + min(seconds, self._job.signal_seconds)
        while self._has_signalled and time.monotonic() < give_up_at:
            if (self._folder / allocation.REQUEUE).exists() or self._tree.exited.wait(POLL_SECONDS):
                break

    def announce_stop(self) -> None:
        with suppress(OSError):  # a full disk
            (self._folder / allocation.STOPPING).touch()

    def failure(self) -> tuple[int, str] | None:
        """The exit status of the last program that failed unheeded, and what it was."""
        with suppress(OSError, ValueError):
            text = (self._folder / allocation.FAILURES).read_text("utf-8", errors="replace")
            code, _, what = text.strip().rpartition("\n")[2].partition(" ")
            return int(code), what
        return None

    def _receivers(self) -> list[psutil.Process]:
        """The script, or each srun, which passes a signal on to its tasks."""
        with suppress(OSError, ValueError):
            if self._job.signals_the_script:
                pids = [json.loads((self._folder / allocation.SCRIPT).read_bytes())["pid"]]
            else:
                pids = json.loads((self._folder / allocation.STEPS).read_bytes())["running"]
            return [each for each in self._tree.members() if each.pid in map(int, pids)]
        return []

    def _signal(self, why: str) -> None:
        self._is_signal_due = False
        if not (receivers := self._receivers()):
            return
        whom = "the script" if self._job.signals_the_script else "its tasks"
        say(f"{self._label}Sending {self._job.signal} to {whom}, {why}.")
        self._has_signalled = True
        self._tree.signalled_at = min(self._tree.signalled_at, time.time())
        send(receivers, getattr(signal, self._job.signal))
