"""Reads the signs of life of one running program."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from cuda_farm.core.layout import LOG
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.activity import (
    BUSY_BYTES_A_SECOND,
    Counters,
    counters_of,
    is_watcher,
)
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.execution.usage import Footprint
from cuda_farm.worker.watching.connections import bytes_by_connection, sockets_of

BUSY_CORES = 0.02
LEAST_CPU_SECONDS = 0.025  # it is counted in hundredths
EVENTFD_BYTES = 8
# These poll, report and write logs of their own, whether or not the program gets on.
_ATTENDANT = re.compile(
    r"wandb-(core|service|xpu)|-m wandb service|wandb/bin/|-m torch\.distributed\.(run|launch)\b"
    r"|/notebook_runner\.py"
    r"|(^|\S*/)(torchrun|mpiexec|mpirun|orted|prted|prterun|hydra_pmi_proxy)(\.\w+)?( |$)"
)
# Where the kernel has a thread that is in `sleep`, or in an event loop.
_ASLEEP = re.compile("nanosleep|ep_poll|epoll")
_NOT_RESULTS = re.compile(rf"{re.escape(LOG)}$|(.*/)?wandb/")
_Counted = dict[psutil.Process, Counters]


class _Traffic(NamedTuple):
    """A process's bytes over TCP."""

    all: float
    outside: float  # with anything but the program's own processes


class _Rates(NamedTuple):
    cores: float
    streamed: float  # bytes a second, through files and pipes
    exchanged: float  # likewise, with other machines and programs

    @classmethod
    def of(cls, change: Counters, exchanged: float, seconds: float) -> "_Rates":
        cpu_seconds = change.cpu_seconds if change.cpu_seconds > LEAST_CPU_SECONDS else 0
        streamed = change.read_bytes + change.written_bytes
        return cls(cpu_seconds / seconds, streamed / seconds, exchanged / seconds)

    def is_over(self, limits: "_Rates") -> bool:
        return any(own > limit for own, limit in zip(self, limits, strict=True))


# Threads that only wake to wait again stay under the first, and heartbeats under the second.
STIRS = _Rates(cores=0.005, streamed=0, exchanged=0)
MOVES_DATA = _Rates(cores=math.inf, streamed=BUSY_BYTES_A_SECOND, exchanged=256)
# As while a launcher imports PyTorch, or W&B uploads a model.
ATTENDANT_AT_WORK = _Rates(cores=0.1, streamed=BUSY_BYTES_A_SECOND, exchanged=2**13)


@dataclass(frozen=True, kw_only=True)
class Signs:
    """What a program has done since the last look."""

    has_progressed: bool = False
    is_spinning: bool = False  # its ranks are busy, but only with waiting for each other
    is_stirring: bool = False  # it does a little, which may or may not be work
    has_idle_gpu: bool = False


class SignReader:
    """`printed` counts its output. `spin` tells whether those busy processes only wait."""

    def __init__(
        self,
        tree: ProcessTree,
        folders: TrialFolders,
        footprint: Footprint,
        *,
        printed: Callable[[], int],
        spin: Callable[[list[psutil.Process]], bool],
    ) -> None:
        self._tree, self._folders, self._footprint = tree, folders, footprint
        self._printed, self._spin = printed, spin
        self._read_at, self._printed_before = time.monotonic(), 0
        self._counters = _Counted()
        self._exchanged: dict[int, int] = {}
        self._wakings: dict[psutil.Process, int] = {}
        self._files = self._gpu_samples = 0

    def read(self) -> Signs:
        """The dearer signs are read only if the cheaper ones show nothing."""
        now, gpu = time.monotonic(), self._footprint.now
        seconds, self._read_at = now - self._read_at, now
        samples, self._gpu_samples = self._gpu_samples, self._footprint.samples_of_gpu_work
        has_gpu_worked = gpu.is_gpu_working or self._gpu_samples > samples
        has_idle_gpu = gpu.holds_gpu and not (has_gpu_worked or gpu.spinning_pids)
        printed, self._printed_before = self._printed_before, self._printed()
        if self._printed_before > printed or has_gpu_worked:
            self._counters = {}  # which makes the next look generous
            return Signs(has_progressed=True, has_idle_gpu=has_idle_gpu)

        workers, attendants, watchers = self._processes()
        before, self._counters = self._counters, workers | attendants
        changes = {p: now.since(before.get(p, Counters())) for p, now in self._counters.items()}
        traffic = self._traffic(list(self._counters), watchers)
        rates = {p: _Rates.of(change, traffic[p].outside, seconds) for p, change in changes.items()}
        own = [rates[process] for process in workers]
        busy = [p for p in workers if rates[p].cores >= BUSY_CORES or p.pid in gpu.spinning_pids]
        has_progressed = (
            any(_has_written(changes[process], traffic[process]) for process in workers)
            or any(rates[process].is_over(ATTENDANT_AT_WORK) for process in attendants)
            or any(each.is_over(MOVES_DATA) for each in own)
            or bool(busy and not self._spin(busy))
            or self._have_files_changed([*attendants, *watchers])
        )
        is_stirring = any(each.is_over(STIRS) for each in own) or bool(workers.keys() - before)
        is_stirring |= self._has_a_loop_woken(list(workers))
        return Signs(
            has_progressed=has_progressed,
            is_spinning=bool(busy) and not has_progressed,
            is_stirring=is_stirring,
            has_idle_gpu=has_idle_gpu,
        )

    def _has_a_loop_woken(self, workers: list[psutil.Process]) -> bool:
        """One that sleeps between brief requests leaves no other trace."""
        before, self._wakings = self._wakings, {}
        for process in workers:
            with suppress(psutil.Error, OSError):
                if _ASLEEP.search(Path(f"/proc/{process.pid}/wchan").read_text()):
                    self._wakings[process] = process.num_ctx_switches().voluntary
        return any(count != before.get(process) for process, count in self._wakings.items())

    def _processes(self) -> tuple[_Counted, _Counted, list[psutil.Process]]:
        """Those that do the work, those that attend to it, and those that only watch."""
        workers, attendants, watchers = _Counted(), _Counted(), []
        for process in self._tree.members():
            with suppress(psutil.Error), process.oneshot():
                if is_watcher(command := " ".join(process.cmdline()[:4])):
                    watchers.append(process)
                else:
                    is_attendant = _ATTENDANT.search(command) and " -c " not in command
                    (attendants if is_attendant else workers)[process] = counters_of(process)
        return workers, attendants, watchers

    def _traffic(
        self, processes: list[psutil.Process], watchers: list[psutil.Process]
    ) -> dict[psutil.Process, _Traffic]:
        sockets = {process: sockets_of(process.pid) for process in (*processes, *watchers)}
        totals = bytes_by_connection(set().union(*sockets.values()))
        if totals is None:  # then any connection may be carrying a download
            return {p: _Traffic(0, math.inf if _is_connected(p) else 0) for p in processes}
        before, self._exchanged = self._exchanged, {n: total for n, (total, _) in totals.items()}
        news = {inode: total - before.get(inode, 0) for inode, total in self._exchanged.items()}
        outer = {inode: count for inode, count in news.items() if totals[inode][1]}
        return {
            p: _Traffic(
                *(sum(part.get(inode, 0) for inode in sockets[p]) for part in (news, outer))
            )
            for p in processes
        }

    def _have_files_changed(self, attendants: list[psutil.Process]) -> bool:
        theirs = set()
        for process in attendants:  # as after `nvidia-smi -l 5 > gpu.log &`
            with suppress(psutil.Error):
                theirs |= {Path(file.path) for file in process.open_files()}
        files = frozenset(
            (name, version)
            for name, version in self._folders.changes(is_quick=True).files.items()
            if not (_NOT_RESULTS.match(name) or (theirs and self._folders.locate(name) in theirs))
        )
        before, self._files = self._files, hash(files)
        return before != self._files


def _has_written(change: Counters, traffic: _Traffic) -> bool:
    """To any file or pipe. Threads also write, a byte or a counter, to wake each other."""
    is_waking = change.written_bytes in (change.writes, EVENTFD_BYTES * change.writes)
    return change.disk_bytes > 0 or (change.written_bytes > traffic.all and not is_waking)


def _is_connected(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(c.status == psutil.CONN_ESTABLISHED for c in process.net_connections("tcp"))
    return False
