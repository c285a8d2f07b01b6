"""Watches a running program's saves and stores them, in threads that nothing waits for."""

import threading
import time

from cuda_farm.core.console import say
from cuda_farm.core.errors import Unreachable
from cuda_farm.store.blobs import Damaged
from cuda_farm.worker.checkpoints.keeper import Checkpoints
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.halt import Halt
from cuda_farm.worker.execution.processes import ProcessTree

RETRY_SECONDS = 0.073  # no multiple of the round numbers that programs sleep for
# Looking and copying each rest this many times as long as they took.
REST = 9
# While the program has been asked to stop, in case it saves and then lingers.
STOPPING_SECONDS = 5
WARN_SECONDS = 600


class Syncer:
    def __init__(
        self,
        checkpoints: Checkpoints,
        folders: TrialFolders,
        tree: ProcessTree,
        halt: Halt,
        *,
        seconds: float,
        label: str,
    ) -> None:
        self._checkpoints, self._tree, self._halt = checkpoints, tree, halt
        self._seconds, self._label = seconds, label
        self._done = threading.Event()
        self._is_failing = False
        # Apart, so that no save goes unseen during a long upload.
        for work in (self._watch, self._sync):
            threading.Thread(target=work, daemon=True).start()

    def close(self) -> None:
        self._done.set()

    @property
    def _is_marked(self) -> bool:
        """Then the program may be waiting for the copy."""
        sight = self._checkpoints.watcher.latest
        return bool(sight and sight.marked_at and not self._is_failing)

    def _watch(self) -> None:
        pause, whole_at, has_warned = RETRY_SECONDS, time.monotonic(), False
        while not self._done.wait(pause):
            started = time.thread_time()
            sight = self._checkpoints.watcher.look(self._tree)
            pause = max(RETRY_SECONDS, REST * (time.thread_time() - started))
            if not (sight and sight.awaited):
                whole_at, has_warned = time.monotonic(), False
            elif time.monotonic() - whole_at > WARN_SECONDS and not has_warned:
                has_warned = True
                say(
                    f"{self._label}A save has been under way for {WARN_SECONDS // 60} minutes, so "
                    f"the one before stays stored. It lacks {', '.join(sight.awaited[:3])}."
                )

    def _sync(self) -> None:
        synced_at = copy_at = time.monotonic()
        while not self._done.wait(RETRY_SECONDS):
            interval = min(self._seconds, STOPPING_SECONDS) if self._halt.reason else self._seconds
            started = time.monotonic()
            try:
                if started >= synced_at + interval:
                    synced_at = started
                    self._checkpoints.sync_running(self._tree)
                    if self._is_failing:
                        say(f"{self._label}The checkpoint is stored again.")
                    self._is_failing = False
                elif self._checkpoints.has_new_save and (started >= copy_at or self._is_marked):
                    copy_at = synced_at + interval  # should the copy fail
                    self._checkpoints.take_save(self._tree)
                    copy_at = time.monotonic() + REST * (time.monotonic() - started)
            except (Unreachable, OSError, Damaged) as error:
                if not self._is_failing:
                    say(
                        f"{self._label}The checkpoint isn't stored yet, and the run goes on: "
                        f"{error}"
                    )
                self._is_failing = True
