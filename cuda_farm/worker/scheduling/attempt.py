"""Runs a trial's program once, on the share of the host that it was given."""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.layout import CHECKPOINT, area_of
from cuda_farm.core.live_records import ProcessStack, TrialVitals
from cuda_farm.core.own_program import REFUSED
from cuda_farm.spec.sweep import Trial
from cuda_farm.worker.checkpoints.half_written import ProcessExit
from cuda_farm.worker.checkpoints.keeper import SnapshotKeeper
from cuda_farm.worker.checkpoints.syncer import Syncer
from cuda_farm.worker.environments.output_links import replace_links
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.arguments import advice_on_values
from cuda_farm.worker.execution.halt import LIMITS, Reason
from cuda_farm.worker.execution.host_faults import host_fault
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.execution.program_log import ProgramLog
from cuda_farm.worker.execution.stopping import stop_tree
from cuda_farm.worker.execution.usage import Footprint
from cuda_farm.worker.scheduling.alarms import Alarms
from cuda_farm.worker.scheduling.batch_start import slurm_folder
from cuda_farm.worker.scheduling.batch_watch import BatchWatch
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.ending import SIGKILL_CODES, SIGTERM_CODES, Ending
from cuda_farm.worker.scheduling.invocation import Invocation
from cuda_farm.worker.scheduling.leftover_children import LeftoversEnding, see_to_leftovers
from cuda_farm.worker.scheduling.packer import Lease
from cuda_farm.worker.scheduling.restarts import History
from cuda_farm.worker.watching.client_requests import OnShow
from cuda_farm.worker.watching.signs_of_life import Signs
from cuda_farm.worker.watching.trial_watch import TrialWatch

# For what a program leaves running when it ends.
LEFTOVER_GRACE_SECONDS = 4
TRIAL_GRACE_SECONDS = 20  # for one that is stopped alone
STACKS_SECONDS = 10
POLL_SECONDS = 0.1
# Of the program's time after a notice, the share that a hooked training has to finish and save.
HOOKS_SHARE = 0.9
SHUTDOWN_SHOWS_SECONDS = 1


class Attempt:
    """`at_once` is how many trials share the host's cores."""

    def __init__(
        self,
        context: TaskContext,
        trial: Trial,
        folders: TrialFolders,
        lease: Lease,
        *,
        at_once: int,
    ) -> None:
        self._context, self._trial, self._folders = context, trial, folders
        self._lease, self._invocation = lease, Invocation(context, trial, folders, lease, at_once)
        self._stall, self._history = "", History()
        self._batch: BatchWatch | None = None

    def on_hold(self, vitals: Callable[[], TrialVitals]) -> OnShow:
        return self._invocation.on_show(vitals)

    def run(
        self,
        keeper: SnapshotKeeper,
        footprint: Footprint,
        *,
        label: str,
        listener: Callable[[str], None] = lambda _: None,
        must_stop: threading.Event | None = None,
        alarms: Alarms,
        history: History | None = None,
    ) -> Ending:
        context, folders, started = self._context, self._folders, time.monotonic()
        self._history = history or History(context.run_id)
        try:
            tree = self._start()
        except OSError as error:
            return Ending(
                exit_code=127, last_words=f"{error.filename} can't start: {error.strerror}"
            )
        if job := self._invocation.batch_job:
            self._batch = BatchWatch(job, tree, slurm_folder(folders), label=label)
        assert tree.root.stdout
        log = ProgramLog(
            tree.root.stdout,
            folders.log,
            label=label,
            secrets=context.environment.secrets,
            listener=listener,
        )
        keeper.log_size_at = log.size_at
        seconds = context.spec.checkpoint_seconds
        syncer = Syncer(keeper, tree, context.halt, seconds=seconds, label=label)
        watch = self._watch = TrialWatch(
            context.watching,
            tree,
            folders,
            footprint,
            printed=lambda: log.bytes_read,
            on_suspicion=lambda text: alarms.suspect(text, self._stacks()),
            elsewhere=self._signs_elsewhere,
        )
        with (
            context.sampler.watching(tree, list(self._lease.mib_by_card), footprint),
            context.desk.showing(self._trial.name, self._invocation.on_show(watch.vitals, tree)),
        ):
            with watch.running():
                reason = self._await_end(tree, must_stop)
            reason = self._with_reason_of_script(reason, tree)
            left, stall = LeftoversEnding(), ""
            if not (reason or context.spec.is_own_program or context.spec.nodes > 1):
                left = see_to_leftovers(
                    tree,
                    context,
                    self._invocation.cards,
                    lambda: self._asked_to_stop(must_stop),
                    label,
                )
                reason = left.stopped_by
            if reason is Reason.STALLED:
                stall = alarms.stall(self._stall, self._stacks())
            elif reason not in (None, Reason.PRUNED, Reason.SUPERSEDED, Reason.REQUEUED):
                # A limit may have ended a hang, but a stack after a spot notice looks like a crash.
                stacks = self._stacks(context.halt.grace_seconds / 20)
                is_detail = reason not in LIMITS or keeper.hooks.is_saving
                alarms.note("it was stopped", stacks, is_detail=is_detail)
            self._stop(tree, keeper, reason)
            reason = self._with_reason_of_script(reason, tree)
        syncer.close()
        log.finish()
        keeper.hooks.read_events()
        if context.spec.speed_up and not (keeper.hooks.has_met_sb3 or tree.root.returncode):
            say(f"{label}--speed-up changed nothing, as no training of Stable-Baselines3 was seen.")
        code = -signal.SIGKILL if tree.root.returncode is None else tree.root.returncode
        code = code or left.exit_code
        code, unheeded = self._with_unheeded_failure(code, log)
        if code in SIGKILL_CODES and not tree.was_stopped:
            alarms.note("RAM ran low, before it was killed", watch.stacks_when_ram_ran_low)
        got_sigterm = keeper.hooks.was_terminated(tree) or keeper.hooks.has_stopped_a_training
        # A host that shuts down signals the program and the runtime together.
        if not tree.was_stopped and (got_sigterm or code in SIGTERM_CODES):
            reason = reason or self._await_halt()
            tree.was_stopped = reason is not None
            code = code or (0 if tree.was_stopped else SIGTERM_CODES[1])
        is_refusal = code == REFUSED and context.spec.is_own_program and bool(log.tail)
        has_failed, cards = bool(code) and not tree.was_stopped, self._invocation.cards
        fault = host_fault(log.tail, folders.root, context.gpus, cards) if has_failed else None
        copied: set[Path] = set()
        if not (code or tree.was_stopped) or reason is Reason.PRUNED:
            with suppress(OSError):  # the links that are left are named
                copied = replace_links(folders, is_on_farm=context.is_on_farm)
        torn, said = self._judge_files(keeper, tree, code), log.reason
        advice = advice_on_values(log.tail, self._trial.values, context.passing) * has_failed
        return Ending(
            exit_code=code,
            stopped_by=reason if tree.was_stopped else None,
            seconds=time.monotonic() - started,
            last_words=log.tail[-1] if is_refusal else said.text,
            advice=advice,
            is_guess=said.is_guess,
            is_refusal=is_refusal,
            failed_child=left.failed_child,
            problem=stall * tree.was_stopped or left.problem or unheeded,
            was_terminated=not tree.was_stopped and got_sigterm and code in SIGTERM_CODES,
            ran_out_of_gpu_memory=said.is_gpu_memory and (bool(cards) or "CUDA" in said.text),
            checkpoint_is_whole=CHECKPOINT not in map(area_of, torn),
            torn_files=torn,
            copied_for_links=copied,
            host_fault=fault,
        )

    def _start(self) -> ProcessTree:
        assert self._folders.work
        command, env = self._invocation.build(self._history)
        ranks, spawn = self._context.spec.ranks, self._context.spawn
        return ProcessTree(command, env=env, cwd=self._folders.work.cwd, ranks=ranks, spawn=spawn)

    def _with_reason_of_script(self, reason: Reason | None, tree: ProcessTree) -> Reason | None:
        """One that has requeued itself or had its signal is unfinished, however it has ended."""
        own = self._batch.reason_for_exit() if self._batch else None
        tree.was_stopped |= own is not None
        return reason or own

    def _with_unheeded_failure(self, code: int, log: ProgramLog) -> tuple[int, str]:
        """A batch script exits with 0 after a failed training, if it ends with `echo done`."""
        if code or not (failure := self._batch and self._batch.failure()):
            return code, ""
        said = "" if log.reason.is_guess else log.reason.text
        problem = f"{failure[1]} exited with code {failure[0]}, though the script went on"
        return failure[0], f"{problem}: {said}" if said else problem

    def _grace_seconds(self, reason: Reason | None) -> float:
        if reason in (Reason.PRUNED, Reason.STALLED):
            return TRIAL_GRACE_SECONDS
        return self._context.halt.grace_seconds if reason else LEFTOVER_GRACE_SECONDS

    def _stacks(self, seconds: float = STACKS_SECONDS) -> list[ProcessStack]:
        return self._watch.stacks(seconds=seconds)

    def _signs_elsewhere(self) -> Sequence[Signs]:
        return ()

    def _has_stalled(self) -> bool:
        self._stall = self._stall or self._watch.stall
        return bool(self._stall)

    def _await_end(self, tree: ProcessTree, must_stop: threading.Event | None) -> Reason | None:
        """Returns why the program has to be stopped, or None if it has ended by itself."""
        while not tree.exited.wait(POLL_SECONDS / 10 if must_stop else POLL_SECONDS):
            if reason := self._asked_to_stop(must_stop):
                return reason
            if self._has_stalled():
                return Reason.STALLED
        return None

    def _asked_to_stop(self, must_stop: threading.Event | None) -> Reason | None:
        if must_stop and must_stop.is_set():
            return Reason.PRUNED
        return self._context.halt.reason or (self._batch.reason_to_stop() if self._batch else None)

    def _await_halt(self) -> Reason | None:
        give_up_at = time.monotonic() + SHUTDOWN_SHOWS_SECONDS
        while not self._context.halt.reason and time.monotonic() < give_up_at:
            time.sleep(POLL_SECONDS)
        return self._context.halt.reason

    def _stop(self, tree: ProcessTree, keeper: SnapshotKeeper, reason: Reason | None) -> None:
        watcher, is_leftover, hooks = keeper.watcher, reason is None, keeper.hooks
        grace_seconds, started = self._grace_seconds(reason), time.monotonic()
        if reason not in (None, Reason.PRUNED, Reason.STALLED, Reason.SUPERSEDED):
            self._give_notice(tree, keeper, seconds=HOOKS_SHARE * grace_seconds)
            grace_seconds = max(grace_seconds / 10, grace_seconds - (time.monotonic() - started))
        if self._batch:
            self._batch.announce_stop()

        def is_saving() -> bool:
            being_written = tree.files_being_written()
            if not (is_leftover or tree.was_stopped or hooks.has_stopped_a_training):
                return keeper.is_saving(being_written)
            # The files that a dead program's save lacks will never come.
            held = watcher.latest.held if watcher.latest else frozenset()
            names = watcher.on_disk().keys() - held
            return not being_written.isdisjoint(map(self._folders.locate, names))

        def is_between_saves(patience_used: float) -> bool:
            state = None if is_leftover or hooks.has_stopped_a_training else watcher.look(tree)
            return state is None or state.settled >= 1 - patience_used

        stop_tree(
            tree,
            grace_seconds=grace_seconds,
            root_first=self._context.spec.is_own_program,
            is_saving=is_saving,
            is_between_saves=is_between_saves,
        )

    def _give_notice(self, tree: ProcessTree, keeper: SnapshotKeeper, *, seconds: float) -> None:
        """A training that no hook saves must still be running when it gets the script's signal."""
        hooks, ends_at = keeper.hooks, time.monotonic() + seconds
        if self._batch:
            hooks.read_events()
            if hooks.is_saving:
                hooks.give_notice(tree, seconds=seconds)
            left = ends_at - time.monotonic()
            self._batch.warn(seconds=left, has_saved=hooks.has_stopped_a_training)
        hooks.give_notice(tree, seconds=ends_at - time.monotonic())

    def _judge_files(self, keeper: SnapshotKeeper, tree: ProcessTree, code: int) -> list[str]:
        """Our own signals wait for a save to end. Anyone else's may have come at any moment."""
        if not (code or tree.was_stopped or tree.was_cut):
            keeper.end_well()
            return []
        # A launcher kills its ranks when one of them fails.
        spec, job = self._context.spec, self._invocation.batch_job
        has_ranks = spec.ranks * spec.nodes * (job.tasks if job else 1) > 1
        was_killed = code in SIGKILL_CODES or (not tree.was_stopped and (code < 0 or has_ranks))
        # A hook stops a training between two steps, when it is writing nothing.
        is_between_steps = keeper.hooks.has_stopped_a_training and not tree.was_cut
        was_killed = was_killed and not is_between_steps
        is_clean = is_between_steps or (tree.was_stopped and not tree.was_cut)
        took_the_signal = not code or (code in SIGTERM_CODES and not has_ranks) or is_between_steps
        return keeper.end_badly(
            ProcessExit(
                was_killed=was_killed,
                closed_its_files=not was_killed and (code >= 0 or is_clean),
                may_have_been_writing=not (is_clean and took_the_signal),
                is_orderly=is_between_steps or (is_clean and not code),
                signalled_at=tree.signalled_at,
            )
        )
