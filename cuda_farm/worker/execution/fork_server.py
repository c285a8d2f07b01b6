"""Imports libraries once, and forks a process for each trial. This runs in the job's own Python.

Usage: FILE SOCKET_DESCRIPTOR MODULE...

Each trial is forked twice, so that the runtime adopts it, and can wait for it and signal it like
any other child. `preloading.py` is the other end of the socket.
"""

from __future__ import annotations

import array
import errno
import gc
import importlib.util
import json
import os
import signal
import socket
import sys
import warnings
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

READY, FORKED, NO_MEMORY = b"ready", b"forked", b"ENOMEM"
# pandas brings this one with PyArrow. jemalloc does without it after a fork.
_ALLOCATOR_THREAD = "jemalloc_bg_thd"


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[2]))
    _preload(sys.argv[3:])
    os.dup2(0, 1)  # the runtime has read what the imports printed once this pipe closes
    os.dup2(0, 2)
    control.send(READY)
    line, output = _serve(control)
    request = _leave_the_server(line, output)
    script, *arguments = request["arguments"]
    folder = Path(script).resolve().parent
    if _would_differ(folder):
        os.execv(sys.executable, request["command"])
    sys.argv, sys.orig_argv = [script, *arguments], request["command"]
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, str(folder))
    _reseed()
    if hooks := sys.modules.get("cuda_farm_hooks.start_up"):
        hooks.FIRST.begin()
    _run(str(Path(script).absolute()))


def _preload(modules: list[str]) -> None:
    descriptors = len(_entries("fd"))
    for module in modules:
        if module not in sys.modules and importlib.util.find_spec(module):
            __import__(module)
    # OpenBLAS ends its threads before a fork. Any thread that is left would be lost by one.
    if not _fork():
        os._exit(0)
    os.wait()
    threads = [(task / "comm").read_text().strip() for task in _entries("task")]
    if len(threads) - threads.count(_ALLOCATOR_THREAD) > 1:
        sys.exit("they start a thread")
    if len(_entries("fd")) > descriptors:
        sys.exit("they keep a file or a device open")
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()  # or each trial's first collection would copy all the pages that it shares


def _entries(kind: str) -> list[Path]:
    return list(Path("/proc/self", kind).iterdir())


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return os.fork()


def _fork_twice() -> int | None:
    """None in the grandchild. In this process, 0 or the errno of the fork that failed."""
    try:
        if _fork():
            return os.WEXITSTATUS(os.wait()[1])
    except OSError as error:
        return error.errno or 1
    try:
        if _fork():
            os._exit(0)
    except OSError as error:
        os._exit(error.errno or 1)
    return None


def _serve(control: socket.socket) -> list[int]:
    """Returns only in a trial, with its line to the runtime and the pipe for its output."""
    while descriptors := _receive_descriptors(control):
        error = _fork_twice()
        if error is None:
            control.close()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        control.send(NO_MEMORY if error == errno.ENOMEM else FORKED)
    os._exit(0)


def _receive_descriptors(control: socket.socket) -> list[int]:
    """Python 3.8 has no `socket.recv_fds`."""
    descriptors = array.array("i")
    for _, _, data in control.recvmsg(1, socket.CMSG_LEN(2 * descriptors.itemsize))[1]:
        descriptors.frombytes(data)
    return list(descriptors)


def _leave_the_server(line: int, output: int) -> Any:
    os.setsid()
    with socket.socket(fileno=line) as runtime, runtime.makefile("rb") as incoming:
        runtime.sendall(b"%d" % os.getpid())
        text = incoming.read()
    if not text:
        os._exit(0)
    request = json.loads(text)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.chdir(request["cwd"])
    os.environ.update(request["variables"], CUDA_FARM_MAIN=str(os.getpid()))
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None  # each trial has its own
    if process := sys.modules.get("multiprocessing.process"):
        vars(process)["ORIGINAL_DIR"] = request["cwd"]
    return request


def _would_differ(folder: Path) -> bool:
    """Whether a plain start would import other files, or could use a GPU where this can't."""
    stems = {path.name.partition(".")[0] for path in folder.iterdir()}
    specs = (PathFinder.find_spec(name, [str(folder)]) for name in stems & sys.modules.keys())
    if any(spec and spec.origin for spec in specs):
        return True
    torch = sys.modules.get("torch")
    return bool(torch and getattr(torch.cuda, "_is_in_bad_fork", lambda: True)())


def _reseed() -> None:
    """A program that sets no seed must not draw what the last trial drew. `random` does this."""
    if generator := sys.modules.get("numpy.random"):
        generator.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _run(path: str) -> None:
    loader, names = SourceFileLoader("__main__", path), vars(sys.modules["__main__"])
    names.update(__file__=path, __cached__=None, __loader__=loader)
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), names)
    except SystemExit:
        raise
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # without this file's
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)


if __name__ == "fork_server":
    main()
