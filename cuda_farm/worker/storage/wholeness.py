"""Judges whether a program has finished writing its checkpoint. It never tells us itself."""

import re
import time
import zipfile
from collections import defaultdict
from pathlib import Path

from cuda_farm.worker.files import Version

# Between the files of one checkpoint, a program pauses for less than this.
QUIET_SECONDS = 1.0
# A file that stays open for this long is a database or the like, and not a save in progress.
HELD_OPEN_SECONDS = 300
OPENING_SECONDS = 30
_LOG = re.compile(r"\.(log|csv|tsv|jsonl|out|wandb)$|tfevents|(^|[/_.-])logs?[^/]*\.txt$")


def is_log(name: str) -> bool:
    """A log is open for the whole run, and any start of one is valid."""
    return bool(_LOG.search(name))


def without_logs(files: dict[str, Version]) -> dict[str, Version]:
    return {name: version for name, version in files.items() if not is_log(name)}


def is_quiet(files: dict[str, Version], *, patience_used: float) -> bool:
    """The pause that is asked for shrinks to none, so a restless program's longest is taken."""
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


def looks_cut_short(
    folder: Path, changed: dict[str, Version], earlier_sizes: dict[str, int]
) -> str | None:
    """After a failure: a file that is a zip archive without its end, or smaller than its kin."""
    usual: dict[str, list[int]] = defaultdict(list)
    for name, size in earlier_sizes.items():
        usual[_family(name)].append(size)
    for name, version in without_logs(changed).items():
        if version.link:
            continue
        with (folder / name).open("rb") as file:
            is_cut_zip = file.read(4) == b"PK\x03\x04" and not zipfile.is_zipfile(file)
        if is_cut_zip or version.size < 0.9 * min(usual[_family(name)], default=0):
            return name
    return None


def _family(name: str) -> str:
    return re.sub(r"\d+", "", name)
