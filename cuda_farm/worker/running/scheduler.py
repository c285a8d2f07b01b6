"""Claims trials as there is room for them, and sees each to its end."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from cuda_farm.worker.console import counted, duration, say, size_text
from cuda_farm.worker.host.packer import Lease, Need, Packer
from cuda_farm.worker.running.attempt import Bench, Ending
from cuda_farm.worker.running.halt import Reason
from cuda_farm.worker.running.trial_run import TrialRun
from cuda_farm.worker.storage import patience
from cuda_farm.worker.storage.ledger import Record
from cuda_farm.worker.storage.store import Unreachable
from cuda_farm.worker.sweep import Trial

TICK_SECONDS = 0.5
CLAIM_RETRY_SECONDS = 3
UPLOADS_AT_ONCE = 4
NO_CHECKPOINT = (
    "it reached the service's five-day limit with nothing in CHECKPOINT_DIR to continue from"
)

Finished = tuple[TrialRun, Lease, Ending | BaseException]


class Scheduler:
    """`claim` says whether a trial is this task's. `begin` makes a run of one."""

    def __init__(
        self,
        bench: Bench,
        packer: Packer,
        need: Need,
        *,
        trials: list[Trial],
        claim: Callable[[Trial], bool],
        begin: Callable[[Trial], TrialRun],
    ) -> None:
        self._bench, self._packer, self._need = bench, packer, need
        self._claim, self._begin = claim, begin
        self._waiting, self._total = deque(trials), len(trials)
        self._retries: deque[tuple[TrialRun, Need]] = deque()
        self._finished: queue.Queue[Finished] = queue.Queue()
        self._uploader = ThreadPoolExecutor(UPLOADS_AT_ONCE)
        self._uploads: list[Future[None]] = []
        self._next_claim_at = 0.0
        self._busy_at = time.monotonic()
        self.records: dict[str, Record] = {}
        self.is_unfinished = False

    def run(self) -> None:
        halt = self._bench.halt
        if self._bench.settings.sweep_file and self._waiting:
            at_once = self._packer.capacity(self._need, at_most=self._total)
            say(f"{counted(self._total, 'trial')} to run. This host takes {at_once} at a time.")
        announced = False
        while self._packer.leases or ((self._waiting or self._retries) and not halt.reason):
            if halt.reason and not announced:
                announced = True
                say(f"Saving and stopping, as {halt.reason.value}.")
            self._start_what_fits()
            if self._packer.leases:
                self._busy_at = time.monotonic()
            elif not self._waiting:
                continue
            with suppress(queue.Empty):
                self._settle(*self._finished.get(timeout=TICK_SECONDS))
        for run, _ in self._retries:
            if run.has_started:
                self._close(run, is_over=False)
        self.is_unfinished |= bool(self._waiting or self._retries)

    def wait_for_uploads(self) -> Exception | None:
        """Returns why some work isn't in the store, if any isn't."""
        self._uploader.shutdown()
        errors = (upload.exception() for upload in self._uploads)
        return next((error for error in errors if isinstance(error, Exception)), None)

    def _start_what_fits(self) -> None:
        while not self._bench.halt.reason:
            # A retry goes first, and nothing overtakes it: small trials would keep it out for ever.
            run, need = self._retries[0] if self._retries else (None, self._measured_need())
            if (lease := self._packer.find_room(need)) is None:
                return
            if run:
                self._retries.popleft()
            elif trial := self._next_trial():
                run = self._begin(trial)
            else:
                return
            self._packer.take(lease)
            at_once = self._packer.capacity(need, at_most=self._total)
            at_once = max(at_once, len(self._packer.leases))
            threading.Thread(target=self._attempt, args=(run, lease, at_once), daemon=True).start()

    def _measured_need(self) -> Need:
        if self._bench.settings.ram_per_trial_gib:
            return self._need
        seen = self._bench.sampler.largest.ram_bytes
        return replace(self._need, ram_bytes=max(self._need.ram_bytes, seen))

    def _next_trial(self) -> Trial | None:
        while self._waiting and time.monotonic() >= self._next_claim_at:
            try:
                is_ours = self._claim(self._waiting[0])
            except Unreachable as error:
                if self._has_waited_enough():
                    raise
                if not self._next_claim_at:
                    say(f"No new trial starts until S3 answers. The running ones go on: {error}")
                self._next_claim_at = time.monotonic() + CLAIM_RETRY_SECONDS
            else:
                trial, self._next_claim_at = self._waiting.popleft(), 0
                if is_ours:
                    return trial
        return None

    def _attempt(self, run: TrialRun, lease: Lease, at_once: int) -> None:
        try:
            self._finished.put((run, lease, run.attempt(lease, at_once=at_once)))
        except BaseException as error:
            self._finished.put((run, lease, error))

    def _settle(self, run: TrialRun, lease: Lease, ending: Ending | BaseException) -> None:
        self._packer.release(lease)
        if isinstance(ending, Unreachable) and self._bench.sampler.is_watching:
            self._retries.append((run, lease.need))  # its checkpoint can wait while others run
        elif isinstance(ending, BaseException):
            raise ending
        elif ending.stopped_by is Reason.TASK_LIMIT and not run.has_checkpoint:
            self._close(run, problem=NO_CHECKPOINT)
        elif ending.stopped_by:
            self._close(run, is_over=ending.stopped_by is Reason.MAX_HOURS)
        elif ending.exit_code and ending.ran_out_of_gpu_memory:
            if need := self._packer.with_more_gpu_memory(lease):
                room = size_text(need.gpu_mib << 20) if need.gpu_mib else "the host to itself"
                say(f"{run.label}It ran out of GPU memory, and will run again with {room}.")
                self._retries.append((run, need))
            else:
                self._close(
                    run,
                    problem="it ran out of GPU memory with all that this host has. Make the batch "
                    f"smaller, or ask for a bigger card with --gpu-memory. {ending.last_words}",
                )
        elif ending.was_killed and self._total > 1 and (need := self._packer.alone(lease)):
            say(f"{run.label}It was killed, perhaps for want of RAM, and will run again alone.")
            self._retries.append((run, need))
        else:
            self._close(run)

    def _close(self, run: TrialRun, *, is_over: bool = True, problem: str = "") -> None:
        record = run.deliver(problem)
        self.is_unfinished |= not is_over
        if is_over:
            self.records[run.trial.key] = record
            how = f"{record['status'].capitalize()} after {duration(record['seconds'])}"
            say(
                f"{run.label}{how}: {record['reason']}"
                if record["reason"]
                else f"{run.label}{how}."
            )
            say(f"openjd_progress: {100 * self._share_done():.1f}")
        self._uploads.append(
            self._uploader.submit(
                run.store, record if is_over else None, give_up=self._has_waited_enough
            )
        )

    def _share_done(self) -> float:
        left = len(self._waiting) + len(self._retries) + len(self._packer.leases)
        return 1 - left / self._total

    def _has_waited_enough(self) -> bool:
        """Nothing is lost by trying for as long as trials run."""
        idle_seconds = time.monotonic() - self._busy_at
        return idle_seconds > patience.IDLE_SECONDS or self._bench.halt.seconds_left < 10
