"""Finds out where processes are: through py-spy or, where that can't read one, `faulthandler`."""

import json
import linecache
import os
import re
import shutil
import subprocess
import sysconfig
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from cuda_farm.core.live_records import Frame, Process, ProcessStack, ThreadStack
from cuda_farm.core.secrets.secret_values import hidden, masked
from cuda_farm.worker.execution.activity import short_command
from cuda_farm.worker.hooks import stack_dumps

AT_ONCE = 4
SECONDS = 4
DUMP_SECONDS, DUMP_TICK_SECONDS = 0.5, 0.01
MAX_FRAMES, MAX_CODE_CHARACTERS = 200, 120
# torchrun, Open MPI and MPICH.
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_LIBRARY = re.compile(
    r".*/(site|dist)-packages/|.*/lib(64)?/python[\d.t]+/|.*/notebook/(libraries/|(?=notebook_run))"
    r"|(.*/)?worker\.pyz/"
)
# What only starts the program, and the hooks.
_OURS = re.compile(
    r"<string>$|<frozen runpy>$|.*/(runpy\.py$|cuda_farm_hooks/|mpi4py/(run|__main))"
)
_CELL, _A_CELL = re.compile(r".*/ipykernel_\d+/\d+\.py$"), "a cell"
# Where a child of `multiprocessing` begins. A forked one has its parent's frames beyond that.
_CHILD_BEGINS = ("multiprocessing/process.py", "_bootstrap")
_PROJECT = re.compile(r".*/work-\d+/(_/)*code/|.*/(?=scripts/)")
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


class _Thread(NamedTuple):
    name: str
    is_main: bool
    is_running: bool
    frames: list[tuple[str, int, str]]  # each one's file, line and function


class StackReader:
    """For the processes of one task. `secrets` are in order, longest first."""

    def __init__(self, scratch: Path, secrets: Sequence[str] = ()) -> None:
        self._dumps, self._secrets = scratch / "stacks.txt", secrets
        self._dumping = threading.Lock()
        path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        self.py_spy = shutil.which("py-spy", path=path)

    def variables(self) -> dict[str, str]:
        """For the program, whose Python they prepare."""
        variables = {stack_dumps.FILE_VARIABLE: str(self._dumps)}
        with suppress(OSError):
            if _YAMA.read_text().strip() == "1":
                variables[stack_dumps.READER_VARIABLE] = str(os.getpid())
        return variables

    def read(
        self, processes: Sequence[psutil.Process], *, seconds: float = SECONDS
    ) -> list[ProcessStack]:
        """The oldest first. Those that there is no time for have no threads."""
        until = time.monotonic() + seconds
        with ThreadPoolExecutor(AT_ONCE) as pool:
            in_order = sorted(processes, key=lambda process: process.pid)
            return list(filter(None, pool.map(lambda each: self._one(each, until), in_order)))

    def _one(self, process: psutil.Process, until: float) -> ProcessStack | None:
        with suppress(psutil.Error, OSError):  # it has ended
            is_running = process.status() == psutil.STATUS_RUNNING
            threads = self._threads(process, until)
            about = _about(process, threads, self._secrets)
            is_running |= any(thread["is_running"] for thread in threads)
            return ProcessStack(**about, is_running=is_running, threads=threads)
        return None

    def _threads(self, process: psutil.Process, until: float) -> list[ThreadStack]:
        if not is_python(process):
            return []
        found = self._from_outside(process, until) or self._from_inside(process, until)
        folder = Path(process.cwd())
        return [
            ThreadStack(
                name=hidden(thread.name, self._secrets),
                is_main=thread.is_main,
                is_running=thread.is_running,
                frames=list(self.frames(thread.frames[:MAX_FRAMES], folder)),
            )
            for thread in sorted(found, key=lambda thread: not thread.is_main)
        ]

    def _from_outside(self, process: psutil.Process, until: float) -> list[_Thread]:
        command = [self.py_spy or "", "dump", "--nonblocking", "--json", f"--pid={process.pid}"]
        # It reads a process that goes on running, so it now and then finds half of a stack.
        for _ in range(3 if self.py_spy else 0):
            if (left := until - time.monotonic()) <= 0:
                break
            with suppress(subprocess.SubprocessError, OSError, ValueError):
                said = subprocess.run(command, capture_output=True, timeout=left, check=True)
                threads = json.loads(said.stdout)
                return [
                    _Thread(
                        each["thread_name"] or str(each["thread_id"]),
                        # Python lists its newest thread first.
                        each is threads[-1],
                        each["active"],
                        [(f["filename"], f["line"], f["name"]) for f in each["frames"]],
                    )
                    for each in threads
                ]
        return []

    def _from_inside(self, process: psutil.Process, until: float) -> list[_Thread]:
        """One that has closed the file would write its stacks into whatever it opened next."""
        if not any(Path(each.path) == self._dumps.resolve() for each in process.open_files()):
            return []
        is_running, text = process.status() == psutil.STATUS_RUNNING, ""
        with self._dumping:
            os.truncate(self._dumps, 0)
            if (until := min(until, time.monotonic() + DUMP_SECONDS)) > time.monotonic():
                process.send_signal(stack_dumps.SIGNAL)
            while time.monotonic() < until:
                time.sleep(DUMP_TICK_SECONDS)
                if text == (text := self._dumps.read_text(errors="replace")) != "":
                    break
        threads = text.strip().split("\n\n") if text else []
        return [
            _Thread(
                "".join(re.findall(r"0x[0-9a-f]+", thread)[:1]),
                is_main := number == len(threads),
                is_running and is_main,
                [(_unescaped(f), int(n), name) for f, n, name in _DUMPED_FRAME.findall(thread)],
            )
            for number, thread in enumerate(threads, 1)
        ]

    def frames(self, found: list[tuple[str, int, str]], folder: Path) -> Iterator[Frame]:
        for depth, (file, line, function) in enumerate(found):
            if depth and _OURS.match(file):
                continue
            top = _LIBRARY.match(file)
            is_own = not (top or file.startswith("<") or _OURS.match(file))
            top = top or _PROJECT.match(file)
            name = _A_CELL if _CELL.match(file) else file[top.end() :] if top else file
            frame = Frame(function=function, file=name, line=line, is_own=is_own)
            if (is_own or not depth) and (code := linecache.getline(str(folder / file), line)):
                frame["code"] = masked(hidden(code.strip(), self._secrets))[:MAX_CODE_CHARACTERS]
            yield frame
            if _begins_a_child(frame):
                return


def is_python(process: psutil.Process) -> bool:
    return "python" in Path(process.exe()).name.lower()


def _about(process: psutil.Process, threads: list[ThreadStack], secrets: Sequence[str]) -> Process:
    """A forked trial's command is its server's, and a rank's is that of what starts it."""
    variables, words = process.environ(), process.cmdline() or [process.name()]
    frames = threads[0]["frames"] if threads else []
    own = [frame["file"] for frame in frames if frame["is_own"]]
    if own and "-c" in words[:3]:
        words = [words[0], own[-1]]
    rank = next((variables[name] for name in RANK_VARIABLES if name in variables), None)
    command = short_command(" ".join(words), secrets)
    command = "the notebook's kernel" if _A_CELL in own else command
    if frames and _begins_a_child(frames[-1]):
        is_loader = any(frame["function"] == "_worker_loop" for frame in frames)
        command = "a data loader's worker" if is_loader else "a child process"
    return Process(pid=process.pid, command=command, rank=rank)


def _begins_a_child(frame: Frame) -> bool:
    return (frame["file"], frame["function"].rpartition(".")[2]) == _CHILD_BEGINS


def _unescaped(path: str) -> str:
    return path.encode("ascii", "backslashreplace").decode("unicode_escape", "replace")
