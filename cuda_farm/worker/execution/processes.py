"""A program and all that it starts, wherever those move."""

import ctypes
import math
import os
import re
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, Protocol

import psutil

TREE_VARIABLE = "CUDA_FARM_TREE"
RANK_VARIABLE = "CUDA_FARM_RANK"


class Root(Protocol):
    """A child of this process that leads its own session. `stdout` has its stderr too."""

    @property
    def pid(self) -> int: ...
    @property
    def stdout(self) -> IO[bytes] | None: ...
    @property
    def returncode(self) -> int | None: ...
    def wait(self) -> int: ...


class Orphan(NamedTuple):
    pid: int
    name: str
    parent: str  # its name, unless it had ended before this one was found
    code: int  # negative for a signal
    at: float  # when it was found to have ended


Spawn = Callable[[Sequence[str], Mapping[str, str], Path], Root]


def spawn(command: Sequence[str], env: Mapping[str, str], cwd: Path) -> Root:
    return subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,
    )


class ProcessTree:
    """A process belongs by its session, its parent or an inherited variable: daemons drop some."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: Path,
        ranks: int = 1,
        spawn: Spawn = spawn,
    ) -> None:
        self._ranks = ranks
        self._mark = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._examined = set(psutil.pids())
        self._members: dict[int, psutil.Process] = {}
        self._parents: dict[int, str] = {}
        self.ended_orphans: list[Orphan] = []  # since the root has ended
        self.outlives_root = False  # set while what the root has left is waited for
        self.variables = {**env, TREE_VARIABLE: self._mark}
        self.root = spawn(command, self.variables, cwd)
        self.was_stopped = self.was_cut = False
        self.signalled_at = math.inf  # on the clock that files are stamped by
        self.exited = threading.Event()
        threading.Thread(target=self._await_exit, daemon=True).start()

    def members(self) -> list[psutil.Process]:
        """Those that are alive."""
        with self._lock:
            pids = set(psutil.pids())
            for pid in sorted(pids - self._examined):
                with suppress(psutil.Error, OSError):
                    if self._belongs(process := psutil.Process(pid)):
                        self._members[pid] = process
                        parent = self._members.get(process.ppid())
                        self._parents[pid] = parent.name() if parent else ""
            self._examined = pids
            self._members = {pid: p for pid, p in self._members.items() if self._is_alive(p)}
            self._parents = {pid: self._parents.get(pid, "") for pid in self._members}
            return list(self._members.values())

    def is_intact(self) -> bool:
        """Whether it and all its ranks still run, and weren't signalled in the middle of a save."""
        members = self.members()
        has_ranks = self._ranks == 1 or len(set(filter(None, map(rank_of, members)))) == self._ranks
        return has_ranks and not self.was_cut and self.is_under_way(members)

    def is_under_way(self, members: Sequence[psutil.Process]) -> bool:
        return any(self.outlives_root or each.pid == self.root.pid for each in members)

    def files_being_written(self) -> set[Path]:
        paths = set()
        for process in self.members():
            with suppress(psutil.Error, OSError):
                # Only Linux tells the mode. Elsewhere, any open file may be changing.
                opened = process.open_files()
                paths |= {Path(file.path) for file in opened if getattr(file, "mode", "") != "r"}
        return paths

    @contextmanager
    def frozen(self) -> Iterator[None]:
        members = self.members()
        send(members, signal.SIGSTOP)
        try:
            yield
        finally:
            # The youngest first, so that a signal which a launcher passes on finds them running.
            send(reversed(members), signal.SIGCONT)

    def _await_exit(self) -> None:
        self.root.wait()
        self.exited.set()

    def _belongs(self, process: psutil.Process) -> bool:
        return (
            os.getsid(process.pid) == self.root.pid
            or process.ppid() in self._members
            or process.environ().get(TREE_VARIABLE) == self._mark
        )

    def _is_alive(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error, ChildProcessError):
            if process.status() != psutil.STATUS_ZOMBIE:
                return process.is_running()
            if process.pid != self.root.pid:
                name = process.name()
                pid, status = os.waitpid(process.pid, os.WNOHANG)  # orphans are ours to collect
                if pid and self.exited.is_set():
                    code, parent = os.waitstatus_to_exitcode(status), self._parents.get(pid, "")
                    self.ended_orphans.append(Orphan(pid, name, parent, code, time.monotonic()))
        return False


def rank_of(process: psutil.Process) -> str | None:
    with suppress(psutil.Error, OSError):
        return process.environ().get(RANK_VARIABLE)
    return None


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def send_while_frozen(processes: Iterable[psutil.Process], number: int) -> None:
    """To the main thread, as the kernel would choose for a process that runs.

    In a stopped one, any thread may take the signal. Python's main thread would then go on
    waiting in `sleep` or `join`, and never call the program's handler.
    """
    tgkill = getattr(ctypes.CDLL(None), "tgkill", None)  # only Linux has it
    for process in processes:
        if tgkill and _main_thread_takes(process, number):
            tgkill(process.pid, process.pid, number)
        else:
            send([process], number)


def _main_thread_takes(process: psutil.Process, number: int) -> bool:
    """A program may block a signal there, and wait for it in a thread of its own."""
    with suppress(OSError):
        status = Path(f"/proc/{process.pid}/status").read_bytes()
        if blocked := re.search(rb"^SigBlk:\s*(\w+)", status, re.MULTILINE):
            return process.is_running() and not int(blocked[1], 16) >> (number - 1) & 1
    return False
