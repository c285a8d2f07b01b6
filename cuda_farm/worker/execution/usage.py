"""Samples what the running trials use. Its memory is bounded, however long they run."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psutil

from cuda_farm.core.background import alongside
from cuda_farm.core.console import say
from cuda_farm.core.limits import Limits
from cuda_farm.worker.execution.gpus import Card, Gpus, Reading
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.hooks.protocol import NODES_VARIABLE

MAX_POINTS = 400
# A CUDA context alone takes more than this, and an idle card's reading moves by less.
IN_USE_MIB = 64


class Use(NamedTuple):
    """What one trial uses at a moment."""

    cores: float = 0
    ram_bytes: int = 0
    gpu_percent: int | None = None  # the mean of its cards
    gpu_mib: int | None = None  # on all of them
    holds_gpu: bool = False
    is_gpu_working: bool = False
    gpu_pids: frozenset[int] = frozenset()
    spinning_pids: frozenset[int] = frozenset()  # the ranks whose cards only wait for the others


@dataclass
class Footprint:
    """The most that one trial has used, and its latest sample."""

    ram_bytes: int = 0
    gpu_mib: int = 0  # on any one card
    now: Use = field(default_factory=Use)
    samples_of_gpu_work: int = 0


@dataclass
class _Mean:
    total: float = 0
    seconds: float = 0

    def add(self, value: float, seconds: float) -> None:
        self.total, self.seconds = self.total + value * seconds, self.seconds + seconds

    @property
    def value(self) -> float | None:
        return round(self.total / self.seconds, 3) if self.seconds else None


@dataclass
class _CardUse:
    busy: _Mean = field(default_factory=_Mean)  # from its first use: start-up says little
    peak_mib: int | None = None
    is_used: bool | None = None  # None until there is a reading

    def add(self, reading: Reading, seconds: float) -> None:
        if reading.used_mib is not None:
            self.peak_mib = max(self.peak_mib or 0, reading.used_mib)
        if reading.used_mib is not None or reading.busy_percent is not None:
            active = (reading.used_mib or 0) >= IN_USE_MIB or bool(reading.busy_percent)
            self.is_used = self.is_used or active
        if self.is_used and reading.busy_percent is not None:
            self.busy.add(reading.busy_percent, seconds)


class Sampler:
    def __init__(self, limits: Limits, gpus: Gpus) -> None:
        self._limits, self._gpus = limits, gpus
        self._watched: dict[ProcessTree, tuple[list[str], Footprint]] = {}
        self._cards = {card.uuid: _CardUse() for card in gpus.cards}
        self._cores, self._busiest = _Mean(), _Mean()
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self._points: list[list[float | None]] = []
        self._samples, self._stride = 0, 1
        self._peak_ram_bytes = self._most_at_once = 0
        self.largest = Footprint()
        self._problem = gpus.problem
        self._started = self._sampled = time.monotonic()

    def running(self) -> AbstractContextManager[None]:
        return alongside(self._run)

    @contextmanager
    def watching(self, tree: ProcessTree, cards: list[str], into: Footprint) -> Iterator[None]:
        self._watched[tree], into.now = (cards, into), Use()
        self._most_at_once = max(self._most_at_once, len(self._watched))
        try:
            yield
        finally:
            del self._watched[tree]

    def watched(self) -> list[tuple[ProcessTree, Footprint]]:
        return [(tree, footprint) for tree, (_, footprint) in dict(self._watched).items()]

    @property
    def is_watching(self) -> bool:
        return bool(self._watched)

    def usage(self) -> dict[str, Any]:
        """`points` has rows of seconds, cores, RAM in MiB, then each card's percent and MiB."""
        return {
            "cores": self._limits.cores,
            "ram_bytes": self._limits.ram_bytes,
            "seconds": round(self._cores.seconds, 1),
            "mean_cores": self._cores.value,
            "busiest_process_cores": self._busiest.value,
            "peak_ram_bytes": self._peak_ram_bytes,
            "most_at_once": self._most_at_once,
            "trial_ram_bytes": self.largest.ram_bytes,
            "trial_gpu_mib": self.largest.gpu_mib,
            "gpus": [self._card_usage(card) for card in self._gpus.cards],
            "problem": self._problem,
            "points": list(self._points),
        }

    def _card_usage(self, card: Card) -> dict[str, Any]:
        use = self._cards[card.uuid]
        return vars(card) | {
            "used": use.is_used,
            "mean_percent": use.busy.value,
            "peak_mib": use.peak_mib,
        }

    def _run(self, done: threading.Event) -> None:
        while not done.wait(0.25 if time.monotonic() - self._started < 10 else 1):
            try:
                self._sample()
            except Exception as error:  # a failed measurement never fails the job
                if not self._problem:
                    self._problem = f"sampling failed with {error!r}"
                    say(f"The job goes on, though {self._problem}.")

    def _sample(self) -> None:
        now = time.monotonic()
        seconds, self._sampled = now - self._sampled, now
        watched = dict(self._watched)
        if not watched:
            return
        readings = {card.uuid: self._gpus.read(card) for card in self._gpus.cards}
        before, self._cpu_seconds = self._cpu_seconds, {}
        cpu_seconds, ram_bytes = [0.0], 0
        for tree, (cards, footprint) in watched.items():
            members = tree.members()
            spent, ram = self._measure(members, before)
            cpu_seconds += spent
            ram_bytes += ram
            footprint.ram_bytes = max(footprint.ram_bytes, ram)
            mibs, pids = {}, {member.pid for member in members}
            for card in cards:
                sharing = sum(card in others for others, _ in watched.values())
                own = sum(readings[card].mib_by_pid.get(pid, 0) for pid in pids)
                # In a container, NVML's process IDs are the host's.
                mibs[card] = own or (readings[card].used_mib or 0) // sharing
            footprint.gpu_mib = max([footprint.gpu_mib, *mibs.values()])
            use = _gpu_use(tree, pids, [(readings[card], mib) for card, mib in mibs.items()])
            footprint.now = use._replace(cores=sum(spent) / seconds, ram_bytes=ram)
            footprint.samples_of_gpu_work += use.is_gpu_working
            self.largest.ram_bytes = max(self.largest.ram_bytes, footprint.ram_bytes)
            self.largest.gpu_mib = max(self.largest.gpu_mib, footprint.gpu_mib)

        cores = min(sum(cpu_seconds) / seconds, len(self._limits.cpus))
        self._cores.add(cores, seconds)
        self._busiest.add(min(max(cpu_seconds) / seconds, cores), seconds)
        self._peak_ram_bytes = max(self._peak_ram_bytes, ram_bytes)
        point: list[float | None] = [
            round(now - self._started, 2),
            round(cores, 2),
            ram_bytes >> 20,
        ]
        for uuid, reading in readings.items():
            self._cards[uuid].add(reading, seconds)
            point += [reading.busy_percent, reading.used_mib]
        self._keep(point)

    def _measure(
        self, members: list[psutil.Process], before: dict[psutil.Process, float]
    ) -> tuple[list[float], int]:
        """Each process's CPU time since the last sample, and the RAM of them all."""
        spent, ram_bytes = [], 0
        for process in members:
            with suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                self._cpu_seconds[process] = times.user + times.system
                spent.append(times.user + times.system - before.get(process, 0))
                # Forked loaders share their parent's pages, which only the slower reading divides.
                memory = process.memory_full_info() if len(members) > 1 else process.memory_info()
                ram_bytes += getattr(memory, "pss", memory.rss)
        return spent, ram_bytes

    def _keep(self, point: list[float | None]) -> None:
        if self._samples % self._stride == 0:
            self._points.append(point)
        self._samples += 1
        if len(self._points) > MAX_POINTS:
            self._points, self._stride = self._points[::2], self._stride * 2


def _gpu_use(tree: ProcessTree, pids: set[int], cards: list[tuple[Reading, int]]) -> Use:
    """Each card comes with the trial's MiB on it. One that can't be read may be working."""
    held = [reading for reading, mib in cards if mib >= IN_USE_MIB or reading.used_mib is None]
    on_cards = pids & {pid for reading in held for pid in reading.mib_by_pid}
    has_ranks = len(on_cards) > 1 or NODES_VARIABLE in tree.variables
    # A collective that waits keeps a kernel running, which touches next to no memory.
    spinning = [r for r in held if has_ranks and (r.busy_percent, r.memory_percent) == (100, 0)]
    pids = pids & {pid for reading in spinning for pid in reading.mib_by_pid}
    known = [reading.busy_percent for reading, _ in cards if reading.busy_percent is not None]
    return Use(
        gpu_percent=round(sum(known) / len(known)) if known else None,
        gpu_mib=sum(mib for _, mib in cards) if cards else None,
        holds_gpu=bool(held),
        is_gpu_working=any(r.busy_percent != 0 for r in held if not (pids and r in spinning)),
        gpu_pids=frozenset(on_cards),
        spinning_pids=frozenset(pids),
    )
