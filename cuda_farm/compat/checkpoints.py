"""The parts of d348f9a's save detection that the runtime no longer uses."""

import time
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core.files import Version
from cuda_farm.core.records import FileEntry
from cuda_farm.worker.checkpoints.save_detection import OPENING_SECONDS, QUIET_SECONDS, without_logs

HELD_OPEN_SECONDS = 300
WAIT_FOR_QUIET_SECONDS = 10


class Source(NamedTuple):
    version: Version
    entry: FileEntry
    path: Path


def is_quiet(files: dict[str, Version], *, patience_used: float) -> bool:
    """The longer we have waited, the shorter the pause that we accept."""
    now, pause = time.time(), QUIET_SECONDS * (1 - patience_used)
    ages = (now - version.mtime_ns / 1e9 for version in without_logs(files).values())
    return not any(abs(age) < pause for age in ages)


class OpenFiles:
    """Remembers since when each file has been open."""

    def __init__(self) -> None:
        self._since: dict[tuple[str, int], float] = {}

    def is_saving(self, open_files: dict[str, Version]) -> bool:
        now = time.monotonic()
        keys = [(name, version.inode) for name, version in without_logs(open_files).items()]
        self._since = {key: self._since.get(key, now) for key in keys}
        return any(now - since < HELD_OPEN_SECONDS for since in self._since.values())


class EmptiedFiles:
    """Opening a file to rewrite it empties it first. On a busy disk it shows as open much later."""

    def __init__(self) -> None:
        self._had_content: set[str] = set()

    def note(self, files: dict[str, Version]) -> None:
        self._had_content = {n for n, v in files.items() if v.size or n in self._had_content}

    def is_saving(self, files: dict[str, Version]) -> bool:
        ages = (
            time.time() - version.mtime_ns / 1e9
            for name, version in without_logs(files).items()
            if not version.size and name in self._had_content
        )
        return any(abs(age) < OPENING_SECONDS for age in ages)
