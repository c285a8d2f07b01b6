"""One trial, from its restored checkpoint to its stored result."""

import errno
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from cuda_farm.core.console import say
from cuda_farm.core.errors import Unreachable
from cuda_farm.core.files import scan
from cuda_farm.core.layout import (
    ASIDE,
    CHECKPOINT,
    DOUBTFUL_CHECKPOINT,
    FAILED_CHECKPOINT,
    TRIALS,
    curves_file,
    delivered_name,
)
from cuda_farm.core.records import StoredCurves, TrialOutcome, TrialRecord, TrialStatus
from cuda_farm.report.curve_records import curves_record, facts_of, write_curves
from cuda_farm.report.making_room import make_room
from cuda_farm.report.metrics import read_metrics
from cuda_farm.spec.sweep import SINGLE_RUN, Trial
from cuda_farm.store.blobs import Blobs, Damaged
from cuda_farm.store.ledger import Ledger, read_curves
from cuda_farm.store.retry import with_retries
from cuda_farm.worker.checkpoints.keeper import Checkpoints
from cuda_farm.worker.checkpoints.resumption import described
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.halt import Reason
from cuda_farm.worker.execution.host_faults import full_disk
from cuda_farm.worker.execution.usage import Footprint
from cuda_farm.worker.scheduling.attempt import Attempt
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.early_stopping import Referee
from cuda_farm.worker.scheduling.ending import Ending
from cuda_farm.worker.scheduling.metric_watch import MetricWatch
from cuda_farm.worker.scheduling.packer import Lease

# A program that fails sooner than this, having saved nothing, may have failed on its checkpoint.
AT_ONCE_SECONDS = 120
USAGE_ERROR = 2


class TrialRun:
    def __init__(
        self,
        context: TaskContext,
        ledger: Ledger,
        trial: Trial,
        *,
        output_dir: Path,
        folders: TrialFolders | None = None,
    ) -> None:
        self.trial, self._context, self._ledger = trial, context, ledger
        self.label = "" if trial.name == SINGLE_RUN else f"[{trial.name}] "
        self._destination = output_dir / TRIALS / trial.name
        self._folders = folders or TrialFolders(context.scratch / trial.name)
        self._blobs = Blobs(ledger.store, trial.key)
        self._checkpoints = Checkpoints(
            ledger.store, trial.key, self._folders, self._blobs, label=self.label
        )
        self._footprint = Footprint()
        self._endings: list[Ending] = []
        self._gpus: list[str] = []
        self._was_restored = False
        self._curves_file = curves_file(output_dir, trial.name)
        self._watch: MetricWatch | None = None
        self._curves_before: StoredCurves | None = None  # of a start that was interrupted
        self._referee = (
            Referee(context.pruner, trial.key, label=self.label) if context.pruner else None
        )

    @property
    def has_started(self) -> bool:
        return bool(self._endings)

    @property
    def has_checkpoint(self) -> bool:
        return self._checkpoints.has_save

    @property
    def last_ending(self) -> Ending:
        return self._endings[-1]

    def attempt(self, lease: Lease, *, at_once: int) -> Ending:
        context, folders = self._context, self._folders
        work = folders.work = context.environment.work_folders.take()
        context.environment.in_folder(work)  # first, since an install may write there
        self._restore()
        self._gpus = [card.name for card in context.gpus.cards if card.uuid in lease.mib_by_card]
        ending = self._run_program(lease, at_once)
        if self._failed_at_once(ending) and self._checkpoints.can_fall_back:
            ending = self._try_the_save_before(lease, at_once)
        self._put_back(ending)
        with suppress(OSError):  # then the folder stays this trial's, and the next gets a new one
            folders.leave_work_folder()
            context.environment.work_folders.give_back(work)
        return ending

    def deliver(self, problem: str = "") -> TrialRecord:
        """Puts the trial's files in the output folder, and says how it went."""
        curves = self._watch.latest if self._watch else curves_record({}, {})
        try:
            self._folders.deliver(
                self._destination,
                checkpoint_as=None if self._context.settings.is_own_program else CHECKPOINT,
                unhide=self._context.is_on_farm,
                make_room=make_room,
            )
            write_curves(self._curves_file, curves)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                fault = full_disk(self._context.scratch)
                self._endings[-1] = replace(self._endings[-1], host_fault=fault)
            else:
                problem = f"its files can't be collected: {error}"
        ending = self._endings[-1]
        stated, note = read_metrics(self._destination)
        if note:
            say(self.label + note)
        status: TrialStatus = "failed" if ending.exit_code else "succeeded"
        status = "stopped" if ending.stopped_by or ending.host_fault else status
        reason = ending.reason
        if self._referee and ending.stopped_by is Reason.PRUNED and not ending.host_fault:
            status, reason = "pruned", self._referee.reason
        outcome: TrialOutcome = {
            "status": "failed" if problem else status,
            "reason": problem or reason,
            "exit_code": ending.exit_code,
            "attempts": len(self._endings),
            "resumed": self._was_restored,
            "has_checkpoint": self.has_checkpoint,
            "seconds": round(sum(each.seconds for each in self._endings), 2),
            "gpus": self._gpus,
            "peak_gpu_mib": self._footprint.gpu_mib,
            "peak_ram_mib": self._footprint.ram_bytes >> 20,
        }
        measured = {**facts_of(curves), "metrics": stated | curves["metrics"]}
        record = cast(TrialRecord, {**self._ledger.stamp(), **outcome, **measured})
        if self._referee and self._referee.rungs:
            record["rungs"] = self._referee.rungs
        if self._context.is_adaptive:
            record["drawn"] = self.trial.values
        return record

    def withdraw(self) -> None:
        """Takes its files out of the output folder again, for another worker to deliver its own."""
        shutil.rmtree(self._destination)
        self._curves_file.unlink(missing_ok=True)

    def store(self, record: TrialRecord | None, *, give_up: Callable[[], bool]) -> None:
        """The last checkpoint and, for a trial that has ended, its files and then its record."""

        def send() -> None:
            self._checkpoints.sync_ended(only_with_a_checkpoint=record is not None)
            if self._watch and (self._watch.latest["curves"] or record is None):
                self._watch.store()
            if self._referee:
                self._referee.pruner.rungs.send()
            if record is not None:
                files = {n: (self._destination / n, v) for n, v in scan(self._destination).items()}
                sources = {n: (self._blobs.describe(p, v), p) for n, (p, v) in files.items()}
                self._blobs.send(sources.values())
                manifest = {name: entry for name, (entry, _) in sources.items()}
                self._ledger.publish(self.trial.key, record, manifest)
                self._checkpoints.forget_outputs(manifest)

        self._checkpoints.wait_for_sync()
        with_retries(send, what="storing the work", until=give_up)
        note = self._checkpoints.note
        if record is None and self._checkpoints.exists:
            say(f"{self.label}The checkpoint is stored. A resume starts from {described(note)}.")
        shutil.rmtree(self._folders.root, ignore_errors=True)

    def _new_attempt(self, lease: Lease, at_once: int) -> Attempt:
        return Attempt(self._context, self.trial, self._folders, lease, at_once=at_once)

    def _run_program(self, lease: Lease, at_once: int) -> Ending:
        attempt = self._new_attempt(lease, at_once)
        self._watch = watch = MetricWatch(
            self._context,
            self._folders,
            self._ledger,
            self.trial.key,
            earlier=self._curves_before,
            label=self.label,
            referee=self._referee,
        )
        ending = attempt.run(
            self._checkpoints,
            self._footprint,
            label=self.label,
            listener=watch.hear,
            must_stop=self._referee.must_stop if self._referee else None,
        )
        watch.finish(is_whole=not (ending.exit_code or ending.stopped_by))
        self._endings.append(ending)
        if ending.torn_files:
            names = ", ".join(map(delivered_name, ending.torn_files[:3]))
            what = names if ending.checkpoint_is_whole else "Its last save"
            where = f"it moves to {DOUBTFUL_CHECKPOINT}/"
            if ending.host_fault and not ending.host_fault.is_of_this_host_alone:
                shutil.rmtree(self._folders.root / DOUBTFUL_CHECKPOINT)
                where = "it is removed to make room"
            say(f"{self.label}{what} may be half-written, so {where}. Any earlier one stands.")
        return ending

    def _failed_at_once(self, ending: Ending) -> bool:
        """In a way that its checkpoint may have caused."""
        has_other_cause = (
            ending.stopped_by
            or ending.host_fault
            or ending.is_refusal
            or ending.ran_out_of_gpu_memory
            or ending.was_killed
            or self._context.halt.reason
        )
        is_failure = ending.exit_code not in (0, USAGE_ERROR)
        return is_failure and ending.seconds < AT_ONCE_SECONDS and not has_other_cause

    def _try_the_save_before(self, lease: Lease, at_once: int) -> Ending:
        checkpoints, first = self._checkpoints, self._endings[-1]
        try:
            with_retries(checkpoints.fall_back, what="restoring a checkpoint")
        except Damaged as error:
            say(f"{self.label}The checkpoint before this one can't be used: {error}.")
        else:
            start = described(checkpoints.note) if checkpoints.has_save else "the beginning"
            say(
                f"{self.label}It failed at once on its checkpoint, which is kept as "
                f"{FAILED_CHECKPOINT}/. Trying once from {start}."
            )
            ending = self._run_program(lease, at_once)
            if not (ending.exit_code and checkpoints.is_as_restored):
                return ending
            say(
                f"{self.label}That got no further, so the newer checkpoint stays the one to resume."
            )
            if ending.stopped_by:
                first = ending
        with_retries(checkpoints.undo_fall_back, what="restoring a checkpoint")
        self._endings[-1] = replace(first, seconds=self._endings[-1].seconds)
        return first

    def _put_back(self, ending: Ending) -> None:
        """The good versions of what was set aside, for the output folder or the next attempt."""
        context = self._context
        interruptions = (Reason.SIGNAL, Reason.TASK_LIMIT, Reason.NODE_LOST)
        if context.is_on_farm and ending.stopped_by in interruptions:
            return  # nothing of this task will be uploaded, and the notice is short
        leaving_out = ASIDE if context.settings.is_own_program else ()
        try:
            self._checkpoints.put_back(leaving_out=leaving_out)
        except (Unreachable, Damaged, OSError) as error:
            say(f"{self.label}Some of its files are only in the run's store: {error}")

    def _restore(self) -> None:
        ledger, folders, checkpoints = self._ledger, self._folders, self._checkpoints
        checkpoints.wait_for_sync()
        if self.has_started and checkpoints.has_save:
            folders.move_back_into_work_folder()
            with_retries(checkpoints.put_back, what="restoring a checkpoint")
            checkpoints.start_again()
            return
        source = None if self.has_started else ledger.checkpoint_store(self.trial.key)
        if source and with_retries(
            lambda: checkpoints.restore(source), what="restoring a checkpoint"
        ):
            self._was_restored = True
            with suppress(Unreachable):  # marks on a plot are no reason to wait
                self._curves_before = read_curves(source, self.trial.key)
            self._curves_before = self._curves_before or curves_record({}, {})
            say(
                f"{self.label}Restored the checkpoint. It starts from "
                f"{described(checkpoints.note)}."
            )
            return
        folders.clear()
        if self.has_started:
            checkpoints.start_again()
        elif ledger.has_outputs(self.trial.key):
            with suppress(Unreachable, Damaged):  # a log is no reason to wait
                checkpoints.keep_earlier_log()
