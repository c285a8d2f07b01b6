"""One trial, from its restored checkpoint to its stored result."""

import errno
import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from cuda_farm.core.console import duration, say
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.layout import (
    ASIDE,
    DOUBTFUL_CHECKPOINT,
    TRIALS,
    curves_file,
    delivered_name,
)
from cuda_farm.core.records import StoredCurves, TrialOutcome, TrialRecord, TrialStatus
from cuda_farm.report.clearing_outputs import make_room
from cuda_farm.report.curve_records import curves_record, facts_of, write_curves
from cuda_farm.report.metrics_json import read_metrics
from cuda_farm.spec.sweep import SINGLE_RUN, Trial
from cuda_farm.store.objects import Damaged
from cuda_farm.store.retry import with_retries
from cuda_farm.store.run import Run
from cuda_farm.store.trial_writer import TrialWriter
from cuda_farm.worker.checkpoints.keeper import SnapshotKeeper
from cuda_farm.worker.checkpoints.resumption import described
from cuda_farm.worker.environments.changes import CLOCK_TICK_NS
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.halt import INTERRUPTIONS, Reason
from cuda_farm.worker.execution.host_faults import full_disk
from cuda_farm.worker.execution.usage import Footprint
from cuda_farm.worker.scheduling.alarms import Alarms
from cuda_farm.worker.scheduling.attempt import Attempt
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.early_stopping import Referee
from cuda_farm.worker.scheduling.ending import Ending
from cuda_farm.worker.scheduling.left_behind import first_few, what_stays_behind
from cuda_farm.worker.scheduling.metric_watch import MetricWatch
from cuda_farm.worker.scheduling.missing_files import (
    advice_on_missing_file,
    advice_on_withheld_file,
)
from cuda_farm.worker.scheduling.packer import Lease
from cuda_farm.worker.scheduling.restarts import Restarts
from cuda_farm.worker.scheduling.restore_fallback import SecondStart
from cuda_farm.worker.scheduling.spot_warning import warning_on_spot


class TrialRun:
    def __init__(
        self,
        context: TaskContext,
        run: Run,
        trial: Trial,
        *,
        output_dir: Path,
        folders: TrialFolders | None = None,
    ) -> None:
        self.trial, self._context, self._run = trial, context, run
        self.label = "" if trial.name == SINGLE_RUN else f"[{trial.name}] "
        self._output_dir, self._destination = output_dir, output_dir / TRIALS / trial.name
        self._folders = folders or _folders_for(trial, context)
        self._writer = TrialWriter(run, trial.key, commit=context.spec.commit)
        self._keeper = SnapshotKeeper(
            self._writer,
            self._folders,
            is_own_program=context.spec.is_own_program,
            label=self.label,
        )
        self._restarts = Restarts(
            run, trial.key, self._keeper.continuation, is_on_farm=context.is_on_farm
        )
        self._alarms = Alarms(context, run, trial.name, self._restarts.keep_stacks, self.label)
        self._delivered: dict[str, Path] = {}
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
        """One that the program would continue from."""
        keeper = self._keeper
        has_ignored_one = any(each.get("ignored_its_save") for each in self._restarts.all[-1:])
        return keeper.has_checkpoint and (keeper.hooks.is_saving or not has_ignored_one)

    @property
    def last_ending(self) -> Ending:
        return self._endings[-1]

    @property
    def stalls(self) -> int:
        return sum(ending.stopped_by is Reason.STALLED for ending in self._endings)

    def attempt(
        self, lease: Lease, *, at_once: int, may_get_more: Callable[[Ending], object]
    ) -> Ending:
        """`may_get_more` tells whether one that ended so will run again with more memory."""
        context, folders = self._context, self._folders
        work = folders.work = context.environment.work_folders.take()
        context.environment.in_folder(work)  # first, since an install may write there
        context.named.lay_out(work)
        self._restore()
        self._gpus = [card.name for card in context.gpus.cards if card.uuid in lease.mib_by_card]
        run_program = partial(self._run_program, lease, at_once)
        second_start = SecondStart(context, self._keeper, run_program, label=self.label)
        started_ns = time.time_ns() - CLOCK_TICK_NS
        ending = second_start.after(run_program())
        self._endings[-1] = replace(ending, seconds=self._endings[-1].seconds)
        self._put_back(ending)
        has_failed = ending.exit_code and not (ending.stopped_by or may_get_more(ending))
        if (has_failed or self.stalls > 1) and not ending.host_fault:
            self._alarms.hold(ending.reason, self._attempt.on_hold)
        if ending.stopped_by not in INTERRUPTIONS:
            for line in (
                *context.named.collect(work, since_ns=started_ns, output_dir=self._output_dir),
                *what_stays_behind(folders, copied=ending.copied_for_links),
            ):
                say(self.label + line)
        with suppress(OSError):  # then the folder stays this trial's, and the next gets a new one
            folders.leave_work_folder()
            context.environment.work_folders.give_back(work)
        return ending

    def deliver(self, problem: str = "") -> TrialRecord:
        """Puts the trial's files in the output folder, and says how it went."""
        curves = self._watch.latest if self._watch else curves_record({}, {})
        try:
            self._delivered = self._folders.deliver(
                self._destination,
                with_checkpoint=not self._context.spec.is_own_program,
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
        if status == "failed" and (work := self._folders.project):
            left_out, is_on_farm = self._context.left_out, self._context.is_on_farm
            advice = advice_on_withheld_file(reason, work, self._context.withheld)
            advice = advice or advice_on_missing_file(reason, work, left_out, is_on_farm=is_on_farm)
            reason = f"{reason.rstrip('.')}.{advice}" if advice else reason
        if self._referee and ending.stopped_by is Reason.PRUNED and not ending.host_fault:
            status, reason = "pruned", self._referee.reason
        outcome: TrialOutcome = {
            "status": "failed" if problem else status,
            "reason": problem or reason,
            "exit_code": ending.exit_code,
            "attempts": len(self._endings),
            "resumed": self._was_restored and self._has_gone_on,
            "restarts": self._restarts.all,
            "has_checkpoint": self._keeper.has_checkpoint,
            "seconds": round(sum(each.seconds for each in self._endings), 2),
            "gpus": self._gpus,
            "peak_gpu_mib": self._footprint.gpu_mib,
            "peak_ram_mib": self._footprint.ram_bytes >> 20,
        }
        if self._restarts.stacks:
            outcome["stacks"] = self._restarts.stacks
        if commit := self._context.spec.commit:
            outcome["commit"] = commit
        if self._writer.began_at is not None and outcome["resumed"]:
            outcome["began_at"] = self._writer.began_at
        measured = {**facts_of(curves), "metrics": stated | curves["metrics"]}
        record = cast(TrialRecord, {**(self._run.stamp or {}), **outcome, **measured})
        if note:
            record["notes"] = [*record.get("notes", ()), note]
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

        def send_curves() -> None:
            if self._watch and (self._watch.latest["curves"] or record is None):
                self._watch.store()
            if self._referee:
                self._referee.pruner.rungs.send()

        if not (record and record["status"] == "succeeded"):
            self._restarts.store()
        if record is None:
            self._warn_of_a_late_save()
        # Whoever finds a result finds its curves. On a short notice, the checkpoint matters more.
        steps = [send_curves, lambda: self._keeper.sync_ended(record)]
        for step in steps if record else reversed(steps):
            with_retries(step, what="storing the work", until=give_up)
        # On the farm, a step's files are only in the store.
        if (record and not self._context.is_step) or not self._context.is_on_farm:
            self._keeper.share(self._delivered)
        if record is None and self._keeper.has_checkpoint and self._writer.has_stored:
            say(f"{self.label}The checkpoint is stored. It is {described(self._keeper.note)}.")
        self._folders.delete()

    @property
    def _has_gone_on(self) -> bool:
        """A program that had started over would have made its save again."""
        continued = self._restarts.all[-1]["continued"]
        return not self._keeper.has_saved_since_start if continued is None else continued

    def _warn_of_a_late_save(self) -> None:
        left = self._context.halt.seconds_left
        needed = self._keeper.make_way(seconds_left=left)
        if self._keeper.uploads.meter.rate and needed > left:
            say(
                f"{self.label}Its last save needs {duration(needed)} to upload, and "
                f"{duration(max(0, left))} is left. Unless it arrives, the one before it stands."
            )

    def _new_attempt(self, lease: Lease, at_once: int) -> Attempt:
        return Attempt(self._context, self.trial, self._folders, lease, at_once=at_once)

    def _run_program(self, lease: Lease, at_once: int) -> Ending:
        attempt = self._attempt = self._new_attempt(lease, at_once)
        self._watch = watch = MetricWatch(
            self._context,
            self._folders,
            self._run,
            self.trial.key,
            earlier=self._watch.latest if self._watch else self._curves_before,
            has_started_over=lambda: any(r["continued"] is False for r in self._restarts.all[-1:]),
            label=self.label,
            referee=self._referee,
        )
        context, keeper = self._context, self._keeper
        with (
            self._restarts.running(seconds=context.spec.checkpoint_seconds),
            warning_on_spot(context.spec, self._run, saves=self._saves, label=self.label),
        ):
            ending = attempt.run(
                keeper,
                self._footprint,
                label=self.label,
                listener=watch.read_output,
                must_stop=self._referee.must_stop if self._referee else None,
                alarms=self._alarms,
                history=self._restarts.history,
            )
        self._restarts.end(ending.cause_of_restart(is_on_farm=context.is_on_farm))
        watch.finish(is_whole=not (ending.exit_code or ending.stopped_by))
        self._endings.append(ending)
        if ending.torn_files:
            what = _named(ending.torn_files) if ending.checkpoint_is_whole else "Its last save"
            where = f"what is doubtful moves to {DOUBTFUL_CHECKPOINT}/"
            if ending.host_fault and not ending.host_fault.is_of_this_host_alone:
                shutil.rmtree(self._folders.root / DOUBTFUL_CHECKPOINT)
                where = "it is removed to make room"
            before = " The last whole save stands." if self._keeper.has_checkpoint else ""
            say(f"{self.label}{what} may be half-written, so {where}.{before}")
        return ending

    def _saves(self) -> bool:
        return self._keeper.hooks.is_saving or self._keeper.has_checkpoint

    def _put_back(self, ending: Ending) -> None:
        """The good versions of what was set aside, for the output folder or the next attempt."""
        context = self._context
        if context.is_on_farm and ending.stopped_by in INTERRUPTIONS:
            return  # the notice is short
        try:
            self._keeper.put_back(leaving_out=ASIDE if context.spec.is_own_program else ())
        except (ServiceError, Damaged, OSError) as error:
            say(f"{self.label}Some of its files are only in the run's store: {error}")

    def _restore(self) -> None:
        keeper = self._keeper
        if self.has_started:
            keeper.wait_for_sync()
            self._folders.move_back_into_work_folder()
            with_retries(keeper.put_back, what="restoring a checkpoint")
            keeper.start_again()
            return
        has_files = with_retries(keeper.restore, what="restoring a checkpoint")
        result, lacking = self._writer.earlier_result, keeper.lacking
        with_retries(
            lambda: self._restarts.load(has_files=has_files, result=result, lacking=lacking),
            what="restoring a checkpoint",
        )
        self._was_restored = has_files and keeper.has_checkpoint
        if has_files:
            curves = with_retries(
                lambda: self._run.latest_curves(self.trial.key), what="restoring a checkpoint"
            )
            self._curves_before = curves or curves_record({}, {})
        if self._was_restored:
            say(f"{self.label}Restored the checkpoint: {described(keeper.note)}.")
        elif has_files:
            say(f"{self.label}Restored the files that it had written. None is a checkpoint.")
        if lacking:
            say(f"{self.label}There had been no time to store {_named(lacking)}.")


def _folders_for(trial: Trial, context: TaskContext) -> TrialFolders:
    """A variable that the user has set stays theirs, and so does their own home."""
    spec, root = context.spec, context.scratch / trial.name
    if spec.is_own_program:
        return TrialFolders(root)
    # A short name, since programs put sockets there.
    name = hashlib.sha256(trial.key.encode()).hexdigest()[:8]
    temporary = Path(tempfile.gettempdir(), name).resolve()
    has_home = context.is_on_farm and "HOME" not in spec.variables
    return TrialFolders(
        root,
        temporary=None if "TMPDIR" in spec.variables else temporary,
        shared_home=Path.home() if has_home else None,
    )


def _named(files: Sequence[str]) -> str:
    return first_few([delivered_name(name) for name in files])
