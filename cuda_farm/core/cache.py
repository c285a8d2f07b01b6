"""Folders that a worker builds once and keeps. The bootstrap uses this on Python 3.9."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

UNUSED_DAYS = 14  # longer than any task in the cloud; your own workers don't share a cache


def cache_root() -> Path:
    """Under the home folder, which is on disk and is what a fleet's cache volume keeps."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cuda-farm")


class CacheEntry:
    """A context manager that holds the entry's lock.

    Hand `lock` to any child that fills the folder: one that outlives a killed task then still
    keeps the next task out.
    """

    def __init__(self, kind: str, key: bytes) -> None:
        self.folder = cache_root() / kind / hashlib.sha256(key).hexdigest()[:16]
        self._stamp = self.folder.with_suffix(".complete")

    def __enter__(self) -> CacheEntry:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.lock = os.open(self.folder.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        os.utime(self.lock)
        self._remove_unused()
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.lock)

    @property
    def is_complete(self) -> bool:
        return self._stamp.exists()

    def clear(self) -> None:
        _remove(self.folder)
        self.folder.mkdir()

    def mark_complete(self) -> None:
        self._stamp.touch()

    def _remove_unused(self) -> None:
        for lock in self.folder.parent.glob("*.lock"):
            with suppress(OSError):  # another task is removing it too
                if lock.stat().st_mtime < time.time() - UNUSED_DAYS * 86400:
                    _remove(lock.with_suffix(""))
                    lock.unlink()


def _remove(folder: Path) -> None:
    folder.with_suffix(".complete").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
