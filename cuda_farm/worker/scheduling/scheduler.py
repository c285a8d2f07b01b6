"""Claims trials as there is room for them, and sees each to its end."""

import math
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cuda_farm.core.console import counted, detail, duration, say, size_text
from cuda_farm.core.errors import Unreachable
from cuda_farm.core.records import TrialRecord
from cuda_farm.report.objective import has_diverged
from cuda_farm.spec.sweep import Trial
from cuda_farm.store import retry
from cuda_farm.worker.execution.halt import LIMITS, Reason
from cuda_farm.worker.execution.host_faults import HostFault
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.ending import Ending
from cuda_farm.worker.scheduling.handover import BIGGER, Handover
from cuda_farm.worker.scheduling.needs import SharedCards
from cuda_farm.worker.scheduling.packer import Lease, Need, Packer
from cuda_farm.worker.scheduling.trial_run import TrialRun
from cuda_farm.worker.scheduling.trial_source import TrialSource

TICK_SECONDS = 0.5
CLAIM_RETRY_SECONDS = 3
UPLOADS_AT_ONCE = 4
OFFERS_SECONDS = 5
MAX_REQUEUES = 100
NO_CHECKPOINT = "it reached the service's five-day limit with no checkpoint that it continues from"

Finished = tuple[TrialRun, Lease, Ending | BaseException]


class Scheduler:
    """`begin` makes a run of a trial. `handover` is for a job that has other workers with GPUs."""

    def __init__(
        self,
        context: TaskContext,
        packer: Packer,
        need: Need,
        *,
        source: TrialSource,
        begin: Callable[[Trial], TrialRun],
        handover: Handover | None = None,
        shared: SharedCards | None = None,
    ) -> None:
        self._context, self._packer, self._need = context, packer, need
        self._source, self._begin, self._total = source, begin, max(1, source.remaining)
        self._handover, self._offers_at, self._shared = handover, 0.0, shared
        self._retries: deque[tuple[TrialRun, Need]] = deque()
        self._finished: queue.Queue[Finished] = queue.Queue()
        self._uploader = ThreadPoolExecutor(UPLOADS_AT_ONCE)
        self._uploads: list[Future[None]] = []
        self._next_claim_at, self._requeues = 0.0, Counter[str]()
        self._started_at = self._busy_at = time.monotonic()
        self.records: dict[str, TrialRecord] = {}
        self.is_unfinished = False
        self.host_fault: HostFault | None = None

    def run(self) -> None:
        halt = self._context.halt
        if self._shared:
            self._shared.measure(self._packer)
        if self._context.spec.sweep_file and self._source.remaining:
            at_once = self._capacity(self._need)
            say(f"{counted(self._total, 'trial')} to run. This host takes {at_once} at a time.")
        announced = False
        while self._has_work():
            if halt.reason and not announced:
                announced = True
                say(f"Saving and stopping, as {halt.reason.value}.")
            self._start_what_fits()
            if self._packer.leases:
                self._busy_at = time.monotonic()
            elif not (self._source.remaining or self._retries):
                continue
            with suppress(queue.Empty):
                self._settle(*self._finished.get(timeout=TICK_SECONDS))
        for run, _ in self._retries:
            if run.has_started:
                is_stopped = run.last_ending.stopped_by in (Reason.STALLED, Reason.REQUEUED)
                self._close(run, is_over=is_stopped and halt.reason in LIMITS)
        self.is_unfinished |= bool(self._source.remaining or self._retries)

    def wait_for_uploads(self) -> Exception | None:
        """Returns why some work isn't in the store, if any isn't."""
        self._uploader.shutdown()
        errors = (upload.exception() for upload in self._uploads)
        return next((error for error in errors if isinstance(error, Exception)), None)

    def _has_work(self) -> bool:
        if not (self._context.halt.reason or self._retries):
            is_last_chance = not (self._packer.leases or self._source.remaining)
            if is_last_chance or time.monotonic() >= self._offers_at:
                self._take_an_offer()
        is_waiting = (self._source.remaining or self._retries) and not self._context.halt.reason
        has_given_up = self._shared and self._shared.problem
        return bool(self._packer.leases or (is_waiting and not has_given_up))

    def _take_an_offer(self) -> None:
        if not (self._handover and self._source.most_at_once):
            return
        most = self._packer.most_mib(self._need)
        with suppress(Unreachable):
            if offer := self._handover.take(largest_mib=most):
                run, outgrown = self._begin(offer[0]), offer[1]
                need = replace(
                    self._need, gpu_mib=min(2 * outgrown, most) if self._need.gpu_mib else most
                )
                say(f"{run.label}It needs more than {size_text(outgrown << 20)}, and moves here.")
                self._retries.append((run, need))
                self._total += 1
        self._offers_at = time.monotonic() + OFFERS_SECONDS

    def _start_what_fits(self) -> None:
        while (
            not self._context.halt.reason and len(self._packer.leases) < self._source.most_at_once
        ):
            # A retry goes first, and nothing overtakes it: small trials would keep it out for ever.
            run, need = self._retries[0] if self._retries else (None, self._measured_need())
            if (lease := self._find_room(need)) is None:
                return
            if run:
                self._retries.popleft()
            elif trial := self._next_trial():
                run = self._begin(trial)
            else:
                return
            self._packer.take(lease)
            at_once = max(self._capacity(need), len(self._packer.leases))
            threading.Thread(target=self._attempt, args=(run, lease, at_once), daemon=True).start()

    def _capacity(self, need: Need) -> int:
        return self._packer.capacity(need, at_most=int(min(self._total, self._source.most_at_once)))

    def _find_room(self, need: Need) -> Lease | None:
        if not self._shared:
            return self._packer.find_room(need)
        self._shared.measure(self._packer)
        lease = self._packer.find_room(need)
        self._shared.track_waiting(is_blocked=not (lease or self._packer.leases))
        return lease

    def _measured_need(self) -> Need:
        if self._context.spec.ram_per_trial_gib:
            return self._need
        seen = self._context.sampler.largest.ram_bytes
        return replace(self._need, ram_bytes=max(self._need.ram_bytes, seen))

    def _next_trial(self) -> Trial | None:
        if time.monotonic() < self._next_claim_at:
            return None
        try:
            trial = self._source.take()
        except Unreachable as error:
            if self._has_waited_enough():
                raise
            if not self._next_claim_at:
                say(f"No new trial starts until S3 answers. The running ones go on: {error}")
            self._next_claim_at = time.monotonic() + CLAIM_RETRY_SECONDS
            return None
        self._next_claim_at = 0
        return trial

    def _attempt(self, run: TrialRun, lease: Lease, at_once: int) -> None:
        try:
            ending = run.attempt(
                lease, at_once=at_once, may_get_more=partial(self._more_for, lease)
            )
            self._finished.put((run, lease, ending))
        except BaseException as error:
            self._finished.put((run, lease, error))

    def _settle(self, run: TrialRun, lease: Lease, ending: Ending | BaseException) -> None:
        self._packer.release(lease)
        if isinstance(ending, Unreachable) and self._context.sampler.is_watching:
            self._retries.append((run, lease.need))  # its checkpoint can wait while others run
        elif isinstance(ending, BaseException):
            raise ending
        elif ending.host_fault:
            self._close(run)
        elif ending.stopped_by is Reason.TASK_LIMIT and self._would_never_finish(run, ending):
            self._close(run, problem=NO_CHECKPOINT)
        elif ending.stopped_by is Reason.STALLED and run.stalls == 1:
            if not self._context.halt.reason:
                say(f"{run.label}It is restarted. If it stalls again, it fails.")
            self._retries.append((run, lease.need))
        elif ending.stopped_by is Reason.STALLED:
            self._close(run, problem=f"it stalled twice. The second time, {ending.problem}")
        elif ending.stopped_by is Reason.REQUEUED:
            self._requeue(run, lease)
        elif ending.stopped_by:
            self._close(run, is_over=ending.stopped_by in (*LIMITS, Reason.PRUNED))
        elif ending.exit_code and ending.ran_out_of_gpu_memory:
            if need := self._more_for(lease, ending):
                room = size_text(need.gpu_mib << 20) if need.gpu_mib else "the host to itself"
                say(f"{run.label}It ran out of GPU memory, and will run again with {room}.")
                self._retries.append((run, need))
            else:
                self._give_up_for_memory(run, lease)
        elif need := self._more_for(lease, ending):
            how = "was killed, perhaps" if ending.was_killed else "failed"
            say(f"{run.label}It {how} for want of RAM, and will run again alone.")
            self._retries.append((run, need))
        else:
            self._close(run)

    def _requeue(self, run: TrialRun, lease: Lease) -> None:
        self._requeues[run.trial.key] += 1
        if self._requeues[run.trial.key] > MAX_REQUEUES:
            self._close(run, problem=f"it requeued itself {MAX_REQUEUES} times without finishing")
        else:
            say(f"{run.label}It has requeued itself, and starts again.")
            self._retries.append((run, lease.need))

    def _more_for(self, lease: Lease, ending: Ending) -> Need | None:
        """What a trial that has run out of memory gets for another attempt, if anything."""
        if ending.exit_code and ending.ran_out_of_gpu_memory:
            return self._packer.with_more_gpu_memory(lease)
        return self._packer.alone(lease) if ending.ran_out_of_ram and self._total > 1 else None

    def _would_never_finish(self, run: TrialRun, ending: Ending) -> bool:
        """A trial that started late in this task may well finish in the next, from its start."""
        task_seconds = time.monotonic() - self._started_at
        return not run.has_checkpoint and ending.seconds > task_seconds / 2

    def _give_up_for_memory(self, run: TrialRun, lease: Lease) -> None:
        cards = [c.total_mib or 0 for c in self._context.gpus.cards if c.uuid in lease.mib_by_card]
        way = "ask for a bigger card with --gpu-memory."
        if (job := self._context.job_id) and cards and min(cards):
            gib = math.ceil(BIGGER * min(cards) / 1024)
            way = f"finish it on a bigger card: `cuda-farm run --resume {job} --gpu-memory {gib}`."
        problem = (
            "it ran out of GPU memory with all that this host has. Make the batch smaller, or "
            f"{way} {run.last_ending.last_words}"
        )
        if not self._handover:
            self._close(run, problem=problem)
            return
        record = run.deliver(problem)
        record["outgrew_mib"] = min(lease.mib_by_card.values())
        say(f"{run.label}It ran out of GPU memory, and is offered to a worker with a bigger card.")
        self._context.tally.report({run.trial.name: "failed"})
        self.records[run.trial.key] = record  # until the store has it
        self._uploads.append(self._uploader.submit(self._hand_over, self._handover, run, record))

    def _hand_over(self, handover: Handover, run: TrialRun, record: TrialRecord) -> None:
        run.store(record, give_up=self._has_waited_enough)
        run.withdraw()
        del self.records[run.trial.key]
        retry.with_retries(
            lambda: handover.offer(run.trial, outgrown_mib=record["outgrew_mib"]),
            what="offering the trial",
            until=self._has_waited_enough,
        )

    def _close(self, run: TrialRun, *, is_over: bool = True, problem: str = "") -> None:
        record = run.deliver(problem)
        if fault := run.last_ending.host_fault:
            say(f"{run.label}It couldn't go on, as {fault.cause}. That isn't counted against it.")
            self.host_fault, is_over = self.host_fault or fault, False
            self._context.halt.after(0, Reason.HOST_FAULT)
        self.is_unfinished |= not is_over
        if is_over or self.host_fault:
            self.records[run.trial.key] = record
        if is_over:
            is_nan = has_diverged(record, self._context.objective)
            status = "diverged" if is_nan and record["status"] == "succeeded" else record["status"]
            how = f"{status.capitalize()} after {duration(record['seconds'])}"
            line = run.label + (f"{how}: {record['reason']}" if record["reason"] else f"{how}.")
            say(line if run.label else detail(line))
            self._source.record_result(run.trial.key, record)
            self._context.tally.report({run.trial.name: record["status"]})
            if record["status"] in ("succeeded", "pruned") or self._share_done() < 1:
                say(f"openjd_progress: {100 * self._share_done():.1f}")
        self._uploads.append(
            self._uploader.submit(
                run.store, record if is_over else None, give_up=self._has_waited_enough
            )
        )

    def _share_done(self) -> float:
        left = self._source.remaining + len(self._retries) + len(self._packer.leases)
        return 1 - left / self._total

    def _has_waited_enough(self) -> bool:
        """Nothing is lost by trying for as long as trials run."""
        idle_seconds = time.monotonic() - self._busy_at
        return idle_seconds > retry.IDLE_SECONDS or self._context.halt.seconds_left < 10
