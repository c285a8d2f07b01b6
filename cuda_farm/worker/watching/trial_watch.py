"""Watches one start of a trial's program, in a thread that nothing waits for."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from cuda_farm.core.background import alongside
from cuda_farm.core.console import say
from cuda_farm.core.live_records import ProcessStack, TrialVitals
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.execution.usage import Footprint
from cuda_farm.worker.watching.signs_of_life import SignReader, Signs
from cuda_farm.worker.watching.spinning import SpinCheck
from cuda_farm.worker.watching.stacks import SECONDS, StackReader
from cuda_farm.worker.watching.watchdog import Alarm, Watchdog

PATIENCE_VARIABLE, PATIENCE_MINUTES = "CUDA_FARM_PATIENCE_MINUTES", 30
LOOK_SECONDS, LEAST_LOOK_SECONDS = 10, 0.2
LOOKS_BEFORE_ALARM = 10
# The kernel gives no warning, so the stacks are taken once a trial has this share of the RAM.
NEARLY_ALL_RAM, RAM_STACKS_SECONDS = 0.8, 10
MAX_SUSPICIONS = 3


@dataclass(frozen=True, kw_only=True)
class WatchSettings:
    reader: StackReader
    stall_minutes: float = 0
    ram_bytes: int = 0  # of the host
    clock: Callable[[], float] = time.monotonic


class TrialWatch:
    """`on_suspicion` is told of each that doesn't stop the program. `elsewhere` gives the signs of
    its other nodes.
    """

    def __init__(
        self,
        settings: WatchSettings,
        tree: ProcessTree,
        folders: TrialFolders,
        footprint: Footprint,
        *,
        printed: Callable[[], int],
        on_suspicion: Callable[[str], None] = lambda _: None,
        elsewhere: Callable[[], Sequence[Signs]] = tuple,
    ) -> None:
        self._settings, self._tree, self._footprint = settings, tree, footprint
        self._on_suspicion, self._elsewhere, self._clock = on_suspicion, elsewhere, settings.clock
        self._started_at = self._clock()
        minutes: float = PATIENCE_MINUTES
        with suppress(KeyError, ValueError):
            minutes = float(tree.variables[PATIENCE_VARIABLE])
        self._watchdog = Watchdog(
            self._started_at,
            patience=60 * minutes,
            stall_seconds=60 * settings.stall_minutes,
        )
        between = self._watchdog.seconds / LOOKS_BEFORE_ALARM
        self._look_seconds = max(LEAST_LOOK_SECONDS, min(LOOK_SECONDS, between))
        spin = SpinCheck(settings.reader, footprint, clock=self._clock, seconds=between)
        self._signs = SignReader(tree, folders, footprint, printed=printed, spin=spin)
        self._latest = Signs(has_progressed=True)
        self._alarm: Alarm | None = None
        self._suspicions = 0
        self.stacks_when_ram_ran_low: list[ProcessStack] = []

    @property
    def stall(self) -> str:
        """Why the program must be stopped, if it must."""
        return self._alarm.text if self._alarm and self._alarm.must_stop else ""

    def running(self) -> AbstractContextManager[None]:
        return alongside(self._watch)

    def own_signs(self) -> Signs:
        """For a node whose leader does the judging."""
        self._latest = self._signs.read()
        self._watchdog.look(self._latest, self._clock())
        return self._latest

    def look(self) -> None:
        signs = self._signs.read()
        for other in self._elsewhere():
            signs = replace(signs, **{name: True for name, is_so in vars(other).items() if is_so})
        self._latest = signs
        before, self._alarm = self._alarm, self._watchdog.look(signs, self._clock())
        is_new = self._alarm and not (before or self.stall)
        if self._alarm and is_new and self._suspicions < MAX_SUSPICIONS:
            self._suspicions += 1
            self._on_suspicion(self._alarm.text)

    def stacks(self, *, seconds: float = SECONDS) -> list[ProcessStack]:
        return self._settings.reader.read(self._tree.members(), seconds=seconds)

    def vitals(self) -> TrialVitals:
        now, use = self._clock(), self._footprint.now
        # Progress since the last look isn't known yet, and counts in the program's favour.
        quiet = 0 if self._latest.has_progressed else now - self._watchdog.progressed_at
        vitals = TrialVitals(
            state="running",
            elapsed_seconds=round(now - self._started_at, 1),
            quiet_seconds=round(quiet, 1),
            cores=round(use.cores, 2),
            ram_mib=use.ram_bytes >> 20,
            gpu_percent=use.gpu_percent,
            gpu_mib=use.gpu_mib,
        )
        return vitals | {"suspicion": self._alarm.text} if self._alarm else vitals

    def _watch(self, done: threading.Event) -> None:
        look_at = ram_stacks_at = time.monotonic()
        look_at, has_failed = look_at + self._look_seconds, False
        while not done.wait(min(1, self._look_seconds)):
            try:
                if time.monotonic() >= ram_stacks_at and self._is_short_of_ram:
                    ram_stacks_at = time.monotonic() + RAM_STACKS_SECONDS
                    self.stacks_when_ram_ran_low = self.stacks() or self.stacks_when_ram_ran_low
                if time.monotonic() >= look_at:
                    self.look()
                    look_at = time.monotonic() + self._look_seconds
            except Exception as error:  # a failed look never stops a program
                self._latest = Signs(has_progressed=True)
                self._alarm = self._watchdog.look(self._latest, self._clock())
                if not (has_failed or done.is_set()):
                    say(f"The job goes on, though the watchdog couldn't look at it: {error!r}")
                has_failed = True

    @property
    def _is_short_of_ram(self) -> bool:
        return 0 < NEARLY_ALL_RAM * self._settings.ram_bytes < self._footprint.now.ram_bytes
