"""Watches a running program's saves and stores them, in threads that nothing waits for."""

import threading
import time
from collections import deque

from cuda_farm.core.console import duration, say, size_text
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.layout import delivered_name
from cuda_farm.store.objects import Damaged
from cuda_farm.store.trial_writer import Superseded
from cuda_farm.store.upload_meter import Abandoned
from cuda_farm.worker.checkpoints.keeper import SnapshotKeeper
from cuda_farm.worker.execution.halt import NOTICE_SECONDS, Halt, Reason
from cuda_farm.worker.execution.processes import ProcessTree

RETRY_SECONDS = 0.073  # no multiple of the round numbers that programs sleep for
# Copying, and looking at a save that is under way, rest this many times as long as they took.
REST = 9
REST_BETWEEN_SAVES = 60
# While the program has been asked to stop, in case it saves and then lingers.
STOPPING_SECONDS = 5
WARN_SECONDS = 600


class Syncer:
    def __init__(
        self, keeper: SnapshotKeeper, tree: ProcessTree, halt: Halt, *, seconds: float, label: str
    ) -> None:
        self._keeper, self._tree, self._halt = keeper, tree, halt
        self._seconds, self._label = seconds, label
        self._done = threading.Event()
        self._is_failing, self._copy_at = False, 0.0
        self._has_told_of_its_size, self._too_large = False, set[str]()
        self._copier: threading.Thread | None = None
        # Looking, copying and uploading each have a thread, so that none waits for the next.
        for work in (self._watch, self._upload):
            threading.Thread(target=work, daemon=True).start()

    def close(self) -> None:
        self._done.set()

    def _watch(self) -> None:
        pause, whole_at, has_warned = RETRY_SECONDS, time.monotonic(), False
        costs = deque([0.0], maxlen=3)
        while not self._done.wait(pause):
            started = time.thread_time()
            self._keeper.hooks.read_events()
            if self._halt.reason:
                self._keeper.uploads.give_up_the_rest()
            state = self._keeper.watcher.look(self._tree)
            # One slow look is a whole scan, which keeps to its own share of the time.
            costs.append(time.thread_time() - started)
            rest = REST if state and state.awaited else REST_BETWEEN_SAVES
            pause = max(RETRY_SECONDS, rest * min(costs))
            # A program that has marked its save may be waiting for the copy.
            is_due = time.monotonic() >= self._copy_at or (
                state and state.marked_at and not self._is_failing
            )
            if (
                is_due
                and self._keeper.has_new_save
                and not (self._copier and self._copier.is_alive())
            ):
                self._copier = threading.Thread(target=self._copy, daemon=True)
                self._copier.start()
            if not (state and state.awaited):
                whole_at, has_warned = time.monotonic(), False
            elif time.monotonic() - whole_at > WARN_SECONDS and not has_warned:
                has_warned = True
                lacking = ", ".join(map(delivered_name, state.awaited[:3]))
                say(
                    f"{self._label}A save has been under way for {WARN_SECONDS // 60} minutes, so "
                    f"the one before stays stored. It lacks {lacking}."
                )

    def _copy(self) -> None:
        started = time.monotonic()
        try:
            self._keeper.take_save(self._tree)
            self._copy_at = time.monotonic() + REST * (time.monotonic() - started)
        except Abandoned:
            pass
        except OSError as error:
            self._copy_at = started + self._seconds
            self._note_failure(error)

    def _upload(self) -> None:
        synced_at = time.monotonic()
        while not self._done.wait(min(self._seconds / 2, STOPPING_SECONDS / 5)):
            interval = min(self._seconds, STOPPING_SECONDS) if self._halt.reason else self._seconds
            is_urgent = self._keeper.uploads.is_behind and not self._is_failing
            if time.monotonic() < synced_at + interval and not is_urgent:
                continue
            synced_at = time.monotonic()
            try:
                self._keeper.sync_running(self._tree, only_the_save=bool(self._halt.reason))
            except Abandoned:
                continue
            except Superseded:
                self._halt.after(0, Reason.SUPERSEDED)
                return
            except (ServiceError, OSError, Damaged) as error:
                self._note_failure(error)
                continue
            if self._is_failing:
                say(f"{self._label}The checkpoint is stored again.")
            self._is_failing = False
            self._note_rate()
            self._note_what_is_too_large()

    def _note_what_is_too_large(self) -> None:
        for name in sorted(self._keeper.unstored_temporary - self._too_large):
            self._too_large.add(name)
            say(f"{self._label}$TMPDIR/{name} is too large to store, so a restart won't find it.")

    def _note_rate(self) -> None:
        keeper, meter = self._keeper, self._keeper.uploads.meter
        if not meter.rate:
            return
        keeper.hooks.tell_upload_rate(meter.rate)
        size = keeper.uploads.save_bytes
        seconds = meter.seconds_for(size)
        if seconds > NOTICE_SECONDS / 2 and not self._has_told_of_its_size:
            self._has_told_of_its_size = True
            say(
                f"{self._label}A save of {size_text(size)} takes {duration(seconds)} to upload, "
                "which a stop notice may not leave. Each is sent as soon as it is whole, and an "
                "interruption goes back to the last that arrived."
            )

    def _note_failure(self, error: Exception) -> None:
        if not self._is_failing:
            say(f"{self._label}The checkpoint isn't stored yet, and the run goes on: {error}")
        self._is_failing = True
