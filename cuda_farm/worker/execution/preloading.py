"""Spares each trial of a sweep the seconds that importing PyTorch and its like takes.

A trial is forked from a process that has done the script's opening imports and nothing else.
Whatever doesn't fit that, or goes wrong with it, starts in the plain way.
"""

import errno
import json
import os
import pkgutil
import re
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from cuda_farm.core.console import say
from cuda_farm.worker.execution.fork_server import FORKED, NO_MEMORY, READY
from cuda_farm.worker.execution.halt import Halt
from cuda_farm.worker.execution.leading_imports import COMPILER, modules_to_preload
from cuda_farm.worker.execution.processes import TREE_VARIABLE, Root, spawn

SWITCH = "CUDA_FARM_PRELOAD"
MIN_TRIALS = 4
IMPORT_SECONDS, FORK_SECONDS = 120, 30
MAX_PRINTED_BYTES = 4096  # which any pipe takes without a reader
# No preloaded library reads these. Trials that differ in another variable get another server.
PER_TRIAL_VARIABLES = (
    *("CHECKPOINT_COMPLETE", "CHECKPOINT_DIR", "OUTPUT_DIR", "PWD", TREE_VARIABLE),
    *("CUDA_FARM_GPU_MIB", "CUDA_FARM_HOOKS", "CUDA_FARM_TRIAL", "CUDA_FARM_VALUES"),
    *("UV_PROJECT_ENVIRONMENT", "WANDB_SWEEP_PARAM_PATH"),
)
# Each trial has its own. A library that reads one on import finds the same caches in the task's.
_OWN_FOLDERS = ("HOME", "TMPDIR")
# This leaves `__main__` empty for the script, and the working folder off the path.
_START = (
    "exec('import sys; sys.path[:1] == [str()] and sys.path.pop(0); "
    "file = open(sys.argv[1]); text = file.read(); file.close(); exec(text)', "
    "{'__name__': 'fork_server'})"
)


class NoMemoryToFork(OSError):
    """Other trials hold the memory, so a plain start would fail too. The trial can run later."""


class ForkedTrial:
    def __init__(self, pid: int, stdout: IO[bytes]) -> None:
        self.pid, self.stdout = pid, stdout
        self.returncode: int | None = None

    def wait(self) -> int:
        self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.returncode


class Preloader:
    def __init__(self, halt: Halt, scratch: Path, *, trials: int) -> None:
        self._halt, self._folder = halt, scratch / "preloading"
        self._is_on = sys.platform == "linux" and trials >= MIN_TRIALS
        self._servers: dict[str, _Server] = {}
        self._lock = threading.Lock()
        self._has_told = False

    def spawn(self, command: Sequence[str], env: Mapping[str, str], cwd: Path) -> Root:
        start = 2 if list(command[1:2]) == ["-u"] else 1
        if modules := self._modules(command[0], command[start:], env, cwd):
            try:
                server = self._server([*command[:start]], modules, env, cwd)
                return server.fork(command, command[start:], env, cwd)
            except NoMemoryToFork:
                raise
            except OSError as error:
                self._give_up(error)
        return spawn(command, env, cwd)

    def _modules(
        self, python: str, arguments: Sequence[str], env: Mapping[str, str], cwd: Path
    ) -> list[str]:
        if not (self._is_on and env.get(SWITCH) != "0" and arguments):
            return []
        script = cwd / arguments[0]
        is_script = script.suffix == ".py" and os.path.isfile(script)  # noqa: PTH113
        if not (is_script and re.fullmatch(r"/.*/python[\d.]*", python)):
            return []
        modules = modules_to_preload(script)
        # The compiler notes the working folder on import, to write its debugging files there.
        return [m for m in modules if m != COMPILER or "TORCH_COMPILE_DEBUG" not in env]

    def _server(
        self, python: list[str], modules: list[str], env: Mapping[str, str], cwd: Path
    ) -> "_Server":
        shared = {name: value for name, value in env.items() if name not in PER_TRIAL_VARIABLES}
        shared |= {name: os.environ[name] for name in _OWN_FOLDERS if name in os.environ}
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
            if shared.get(name):
                shared[name] = os.pathsep.join(str(cwd / p) for p in shared[name].split(os.pathsep))
        key = json.dumps([python, modules, shared], sort_keys=True)
        with self._lock:
            if key not in self._servers:
                self._servers = {k: s for k, s in self._servers.items() if not s.close_if_idle()}
                self._servers[key] = _Server(python, modules, shared, self._source(), self._halt)
            if not self._has_told:
                self._has_told = True
                names = dict.fromkeys(module.partition(".")[0] for module in modules)
                say(f"Importing {', '.join(names)} once for all trials. {SWITCH}=0 turns that off.")
            self._servers[key].promised += 1
            return self._servers[key]

    def _source(self) -> Path:
        file = self._folder / "fork_server.py"
        if not file.exists():
            self._folder.mkdir(exist_ok=True)
            file.write_bytes(pkgutil.get_data("cuda_farm.worker.execution", file.name) or b"")
        return file

    def _give_up(self, error: OSError) -> None:
        with self._lock:
            if self._is_on and not self._halt.reason:
                say(f"Each trial imports its libraries itself, as sharing them failed: {error}")
            self._is_on = False
            self._servers = {k: s for k, s in self._servers.items() if not s.close_if_idle()}


class _Server:
    def __init__(
        self, python: list[str], modules: list[str], env: dict[str, str], source: Path, halt: Halt
    ) -> None:
        self.promised = 0  # trials that were sent here
        self._settled = 0  # those of them that have started, or failed to
        self._trials: list[ForkedTrial] = []
        self._env, self._halt, self._lock = env, halt, threading.Lock()
        self._printed: bytes | None = None
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.settimeout(FORK_SECONDS)
        with theirs:
            self._process = subprocess.Popen(
                [*python, "-c", _START, str(source), str(theirs.fileno()), *modules],
                env=env,
                cwd=source.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def fork(
        self, command: Sequence[str], arguments: Sequence[str], env: Mapping[str, str], cwd: Path
    ) -> ForkedTrial:
        # Only the differences, as a library may have set a variable on import.
        changed = {name: value for name, value in env.items() if self._env.get(name) != value}
        request = {"command": command, "arguments": arguments, "variables": changed}
        with self._lock:
            try:
                if self._printed is None:
                    self._printed = self._await_imports()
                trial = self._fork(json.dumps(request | {"cwd": str(cwd)}).encode(), self._printed)
            except OSError as error:
                if error.errno == errno.ENOMEM and self._has_running_trials():
                    raise NoMemoryToFork(error.errno, error.strerror, command[0]) from None
                self._process.kill()
                raise
            else:
                self._trials = [*(t for t in self._trials if t.returncode is None), trial]
                return trial
            finally:
                self._settled += 1

    def close_if_idle(self) -> bool:
        """Beside a trial it takes little memory, as the two share their pages."""
        if self._settled < self.promised or self._has_running_trials():
            return False
        with self._control, self._process:
            self._process.kill()
        return True

    def _has_running_trials(self) -> bool:
        return any(trial.returncode is None for trial in self._trials)

    def _await_imports(self) -> bytes:
        """Returns what they printed."""
        assert self._process.stdout
        pipe, printed = self._process.stdout.fileno(), b""
        deadline, poll = time.monotonic() + IMPORT_SECONDS, select.poll()
        poll.register(pipe, select.POLLIN)
        while len(printed) <= MAX_PRINTED_BYTES:
            if self._halt.reason or time.monotonic() > deadline:
                raise OSError(f"they took over {IMPORT_SECONDS} s to import")
            if poll.poll(100):
                if not (more := os.read(pipe, 2**16)):
                    break
                printed += more
        if len(printed) > MAX_PRINTED_BYTES or self._control.recv(len(READY)) != READY:
            raise OSError(printed.decode(errors="replace").strip().rpartition("\n")[2][:200])
        return printed

    def _fork(self, request: bytes, printed: bytes) -> ForkedTrial:
        line, theirs = socket.socketpair()
        reading, writing = os.pipe()
        output = os.fdopen(reading, "rb", buffering=0)
        with line:
            with theirs, os.fdopen(writing, "wb", buffering=0) as pipe:
                pipe.write(printed)
                socket.send_fds(self._control, [b"."], [theirs.fileno(), writing])
            line.settimeout(FORK_SECONDS)
            if (reply := self._control.recv(32)) == NO_MEMORY:
                output.close()
                raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
            pid = int(line.recv(32) or 0) if reply == FORKED else 0
            if pid not in (child.pid for child in psutil.Process().children()):
                raise OSError("the forked process was lost")
            line.sendall(request)
        return ForkedTrial(pid, output)
