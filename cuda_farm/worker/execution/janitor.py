"""Sees that no process or scratch folder outlives its task, even one that got SIGKILL."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cuda_farm.worker.execution.processes import send
from cuda_farm.worker.verbs import own_command

TASK_VARIABLE = "CUDA_FARM_TASK"
_PR_SET_CHILD_SUBREAPER = 36
_MAX_ROUNDS = 20


@contextmanager
def janitor(*folders: Path, locks: Sequence[int] = ()) -> Iterator[None]:
    """The janitor has a session of its own, and acts when its pipe closes. It shares `locks`."""
    task = uuid.uuid4().hex
    helper = subprocess.Popen(
        own_command("janitor", task, *map(str, folders)),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=locks,
        start_new_session=True,
    )
    os.environ[TASK_VARIABLE] = task
    if sys.platform == "linux":  # orphans then stay in this process's tree
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        family = psutil.Process().children(recursive=True)
        send((process for process in family if process.pid != helper.pid), signal.SIGKILL)
        helper.communicate()


def clean_up_after(task: str, folders: Sequence[str]) -> int:
    runtime = os.getppid()
    sys.stdin.read()
    for _ in range(_MAX_ROUNDS):  # a process may fork while it is being found
        if not (found := _marked(task, apart_from=runtime)):
            break
        send(found, signal.SIGKILL)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    return 0


def _marked(task: str, *, apart_from: int) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != apart_from and process.environ().get(TASK_VARIABLE) == task:
                found += [process, *process.children(recursive=True)]
    return found
