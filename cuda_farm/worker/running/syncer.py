"""Syncs a running program's checkpoint, in a thread that nothing waits for."""

import threading
import time

from cuda_farm.worker.console import say
from cuda_farm.worker.running.halt import Halt
from cuda_farm.worker.running.processes import ProcessTree
from cuda_farm.worker.running.trial_folders import TrialFolders
from cuda_farm.worker.storage.checkpoints import Checkpoints
from cuda_farm.worker.storage.store import Unreachable
from cuda_farm.worker.storage.wholeness import QUIET_SECONDS, is_quiet

RETRY_SECONDS = 0.23  # no multiple of the round numbers that programs sleep for
WAIT_FOR_QUIET_SECONDS = 10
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
        self._checkpoints, self._folders, self._tree, self._halt = checkpoints, folders, tree, halt
        self._seconds, self._label = seconds, label
        self._done = threading.Event()
        self._is_failing = False
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._done.set()

    def _run(self) -> None:
        synced_at, has_warned = time.monotonic(), False
        while not self._done.wait(RETRY_SECONDS):
            interval = min(self._seconds, STOPPING_SECONDS) if self._halt.reason else self._seconds
            overdue = time.monotonic() - synced_at - interval
            patience = min(WAIT_FOR_QUIET_SECONDS, max(interval, 2 * QUIET_SECONDS))
            if overdue < 0:
                continue
            files = self._folders.scan_checkpoint()
            self._checkpoints.emptied.note(files)
            if is_quiet(files, patience_used=overdue / patience) and self._try():
                synced_at, has_warned = time.monotonic(), False
            elif overdue > WARN_SECONDS and not has_warned:
                has_warned = True
                say(f"{self._label}CHECKPOINT_DIR is never at rest, so its sync is overdue.")

    def _try(self) -> bool:
        try:
            is_done = self._checkpoints.sync_running(self._tree)
        except (Unreachable, OSError) as error:
            if not self._is_failing:
                say(f"{self._label}The checkpoint isn't stored yet, and the run goes on: {error}")
            self._is_failing = True
            return True
        if is_done and self._is_failing:
            self._is_failing = False
            say(f"{self._label}The checkpoint is stored again.")
        return is_done
