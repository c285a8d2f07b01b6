"""Gives a task a scratch folder that is its alone, and stops a local one whose runner has died."""

import fcntl
import hashlib
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core import layout
from cuda_farm.core.cache import cache_root
from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import empty
from cuda_farm.worker.execution.tuning import temporary_root

# Lightning forgets its best and last checkpoints when their folder's real path changes, so a
# resumed program gets the path that it had before.
HOME_VARIABLE, DEFAULT_HOME = "CUDA_FARM_SCRATCH", "/var/tmp/cuda-farm"
SCRATCH = "scratch-task"
# In a scratch folder, a link to the task's temporary one.
TEMPORARY, TEMPORARY_PREFIX = "temporary", "cf-"
# A killed task's janitor keeps its lock until it has cleaned up.
JANITOR_SECONDS = 5
POLL_SECONDS = 0.1
LEFTOVER_DAYS = 90  # a local run has no limit on its time


class Scratch(NamedTuple):
    """It is on the disk of the output folder, so that delivering a file doesn't copy it."""

    path: Path
    locks: tuple[int, ...]


@contextmanager
def local_scratch(output_dir: Path) -> Iterator[Scratch]:
    (home := output_dir / layout.STATE).mkdir(parents=True, exist_ok=True)
    with _locked(home, wait_seconds=JANITOR_SECONDS) as lock:
        if lock is None:
            raise FarmError(
                f"{output_dir} is in use by a run that hasn't ended. Wait for it, or cancel it."
            )
        yield Scratch(_fresh_scratch(home), (lock,))


@contextmanager
def worker_scratch(session: Path) -> Iterator[Scratch]:
    """In the session's own folder, where the usual path is taken or is on another disk."""
    home, is_usable = Path(os.environ.get(HOME_VARIABLE, DEFAULT_HOME)), False
    with suppress(OSError):
        home.mkdir(mode=0o700, exist_ok=True)
        found = home.lstat()
        is_own = found.st_uid == os.getuid() and not home.is_symlink()
        is_usable = is_own and found.st_dev == session.stat().st_dev
    if is_usable:
        with _locked(home, wait_seconds=0) as lock:
            if lock is not None:
                yield Scratch(_fresh_scratch(home), (lock,))
                return
    yield Scratch(Path(tempfile.mkdtemp(prefix="scratch-", dir=session)).resolve(), ())


def temporary_folder(scratch: Path) -> Path:
    """The same after a restart where it can be, since a save or a link may name a file in it."""
    root, name = temporary_root(), hashlib.sha256(bytes(scratch)).hexdigest()[:8]
    with suppress(FileExistsError):
        (folder := root / f"{TEMPORARY_PREFIX}{name}").mkdir(mode=0o700)
        return folder
    return Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=root))


def folder_for_environments() -> Path:
    """A new one beside the installers' caches, since a link can't cross disks."""
    with suppress(OSError):  # the home folder may be read-only
        (home := cache_root() / "environments").mkdir(parents=True, exist_ok=True)
        for left in home.iterdir():  # when the machine went down
            if left.stat().st_mtime < time.time() - LEFTOVER_DAYS * 86400:
                shutil.rmtree(left, ignore_errors=True)
        return Path(tempfile.mkdtemp(dir=home)).resolve()
    return Path(tempfile.mkdtemp())


def folder_for_local_copies(scratch: Path) -> Path:
    """Outside the project, so that a program which searches upwards finds no more than on a worker.

    Like the scratch folder, it is the same after a resume, and on the outputs' disk.
    """
    name = hashlib.sha256(bytes(scratch)).hexdigest()[:16]
    with suppress(OSError):
        empty(folder := cache_root() / "copies" / name)
        if folder.stat().st_dev == scratch.stat().st_dev:
            return folder.resolve()
        folder.rmdir()
    return scratch


def stop_with_the_runner() -> None:
    """If the process that runs a local job is killed, nothing else would stop its task."""
    runner = os.environ.pop(layout.RUNNER_VARIABLE, None)

    def watch() -> None:
        while str(os.getppid()) == runner:
            time.sleep(5 * POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    if runner == str(os.getppid()):
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _locked(home: Path, *, wait_seconds: float) -> Iterator[int | None]:
    give_up_at = time.monotonic() + wait_seconds
    with (home / "owner").open("w") as file:
        while not (is_ours := _try_lock(file.fileno())) and time.monotonic() < give_up_at:
            time.sleep(POLL_SECONDS)
        yield file.fileno() if is_ours else None


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _fresh_scratch(home: Path) -> Path:
    """Removes what a task left when the machine went down."""
    for stale in home.glob("scratch-*"):
        temporary = Path(os.path.realpath(stale / TEMPORARY))
        if temporary.name.startswith(TEMPORARY_PREFIX):
            shutil.rmtree(temporary, ignore_errors=True)
        shutil.rmtree(stale, ignore_errors=True)
    path = home / SCRATCH
    if path.exists():  # it holds something that can't be removed
        path = Path(tempfile.mkdtemp(prefix="scratch-", dir=home))
    path.mkdir(mode=0o700, exist_ok=True)
    return path.resolve()
