"""One trial, from its restored checkpoint to its stored result."""

import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cuda_farm.worker.console import say
from cuda_farm.worker.files import scan
from cuda_farm.worker.host.packer import Lease
from cuda_farm.worker.host.usage import Footprint
from cuda_farm.worker.layout import CHECKPOINT, TRIALS
from cuda_farm.worker.results.metrics import read_metrics
from cuda_farm.worker.running.attempt import Attempt, Bench, Ending
from cuda_farm.worker.running.halt import Reason
from cuda_farm.worker.running.trial_folders import TrialFolders
from cuda_farm.worker.storage.blobs import Blobs
from cuda_farm.worker.storage.checkpoints import Checkpoints
from cuda_farm.worker.storage.ledger import Ledger, Record
from cuda_farm.worker.storage.patience import patiently
from cuda_farm.worker.sweep import SINGLE_RUN, Trial

DOUBTFUL_CHECKPOINT = "checkpoint-maybe-half-written"


class TrialRun:
    def __init__(self, bench: Bench, ledger: Ledger, trial: Trial, *, output_dir: Path) -> None:
        self.trial, self._bench, self._ledger = trial, bench, ledger
        self.label = "" if trial.name == SINGLE_RUN else f"[{trial.name}] "
        self._destination = output_dir / TRIALS / trial.name
        self._folders = TrialFolders(bench.scratch / trial.name)
        self._blobs = Blobs(ledger.store, trial.key)
        self._checkpoints = Checkpoints(ledger.store, trial.key, self._folders, self._blobs)
        self._footprint = Footprint()
        self._endings: list[Ending] = []
        self._gpus: list[str] = []
        self._was_restored = False

    @property
    def has_started(self) -> bool:
        return bool(self._endings)

    @property
    def has_checkpoint(self) -> bool:
        return self._checkpoints.exists or self._was_restored or self._has_own_checkpoint()

    def attempt(self, lease: Lease, *, at_once: int) -> Ending:
        bench, folders = self._bench, self._folders
        work = folders.work = bench.workshop.work_folders.take()
        self._restore()
        self._gpus = [card.name for card in bench.gpus.cards if card.uuid in lease.mib_by_card]
        attempt = Attempt(bench, self.trial, folders, lease, at_once=at_once)
        ending = attempt.run(self._checkpoints, self._footprint, label=self.label)
        self._endings.append(ending)
        with suppress(OSError):  # then the folder stays this trial's, and the next gets a new one
            folders.leave_work_folder()
            bench.workshop.work_folders.give_back(work)
        if not ending.checkpoint_is_whole and folders.scan_checkpoint():
            say(f"{self.label}Its last save may be half-written, so the stored one is kept.")
        return ending

    def deliver(self, problem: str = "") -> Record:
        """Puts the trial's files in the output folder, and says how it went."""
        ending = self._endings[-1]
        name = CHECKPOINT if ending.checkpoint_is_whole else DOUBTFUL_CHECKPOINT
        try:
            self._folders.deliver(
                self._destination,
                checkpoint_as=None if self._bench.settings.is_own_program else name,
                unhide=self._bench.is_on_farm,
            )
        except OSError as error:
            problem = f"its files can't be collected: {error}"
        metrics, note = read_metrics(self._destination)
        if note:
            say(self.label + note)
        status = "stopped" if ending.stopped_by else "failed" if ending.exit_code else "succeeded"
        return self._ledger.stamp() | {
            "status": "failed" if problem else status,
            "metrics": metrics,
            "reason": problem or _reason(ending),
            "exit_code": ending.exit_code,
            "attempts": len(self._endings),
            "resumed": self._was_restored,
            "has_checkpoint": self.has_checkpoint,
            "seconds": round(sum(each.seconds for each in self._endings), 2),
            "gpus": self._gpus,
            "peak_gpu_mib": self._footprint.gpu_mib,
            "peak_ram_mib": self._footprint.ram_bytes >> 20,
        }

    def store(self, record: Record | None, *, give_up: Callable[[], bool]) -> None:
        """The last checkpoint and, for a trial that has ended, its files and then its record."""

        def send() -> None:
            if self._endings[-1].checkpoint_is_whole:
                self._checkpoints.sync_ended()
            if record is not None:
                files = {n: (self._destination / n, v) for n, v in scan(self._destination).items()}
                sources = {n: (self._blobs.describe(p, v), p) for n, (p, v) in files.items()}
                self._blobs.send(sources.values())
                manifest = {name: entry for name, (entry, _) in sources.items()}
                self._ledger.publish(self.trial.key, record, manifest)

        self._checkpoints.wait_for_sync()
        patiently(send, what="storing the work", until=give_up)
        if record is None and self._checkpoints.exists:
            say(f"{self.label}The checkpoint is stored.")
        shutil.rmtree(self._folders.root, ignore_errors=True)

    def _has_own_checkpoint(self) -> bool:
        is_whole = self._endings and self._endings[-1].checkpoint_is_whole
        return bool(is_whole and self._folders.scan_checkpoint())

    def _restore(self) -> None:
        ledger, folders = self._ledger, self._folders
        self._checkpoints.wait_for_sync()
        if self._has_own_checkpoint():
            folders.move_back_into_work_folder()
            return
        source = ledger.store if self._checkpoints.exists else None
        source = source or ledger.checkpoint_store(self.trial.key)
        if source is None:
            folders.clear()
        elif patiently(lambda: self._checkpoints.restore(source), what="restoring a checkpoint"):
            self._was_restored = True
            say(f"{self.label}Restored the checkpoint.")


def _reason(ending: Ending) -> str:
    if ending.stopped_by:
        return "MaxHours passed" if ending.stopped_by is Reason.MAX_HOURS else "it was interrupted"
    if not ending.exit_code:
        return ""
    if ending.is_refusal:
        return ending.last_words
    if ending.was_killed:
        return "it was killed, most likely for want of RAM"
    how = f"it exited with code {ending.exit_code}"
    if ending.exit_code < 0:
        how = f"it died of a signal ({signal.strsignal(-ending.exit_code)})"
    return f"{how}: {ending.last_words}" if ending.last_words else how
