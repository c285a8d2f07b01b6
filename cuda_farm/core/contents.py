"""Hashes of the files that a run is made from, and what differs between two sets of them."""

import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.code_files import CLUTTER
from cuda_farm.core.console import listed
from cuda_farm.core.files import write_atomically
from cuda_farm.core.hashes import hash_of
from cuda_farm.core.layout import EMPTY_FOLDER_MARK, STATE

# By what a message calls each part. An empty hash marks a file that doesn't count.
Contents = dict[str, str]
# Each file's size and time, by its path in a folder. A single file's path is empty.
Listing = dict[str, tuple[int, int]]

DATA, PACKAGE = "the data", "the package "
# Reading more would delay a start by many minutes, so its names, sizes and times stand for it.
MAX_READ_FILES, MAX_READ_BYTES = 200_000, 100 * 2**30
# A file that changed this shortly before it was read may change again with the same time.
CLOCK_TICK_NS = 2 * 10**9
READS_AT_ONCE = 8
NAMES_SHOWN = 8
_SKIPPED = {*CLUTTER, STATE, EMPTY_FOLDER_MARK, ".DS_Store", ".ipynb_checkpoints"}
# Further down, notes, documents and logs may well be a program's data.
_NO_INPUT = re.compile(
    r"((.*/)?(readme|licen[cs]e)|changelog|changes|contributing|notice|notes|todo|authors|citation)"
    r"([-_][^/.]*)?(\.(md|rst|txt|cff))?|docs?/.*\.(md|rst|png|jpe?g|gif|svg|pdf|html)"
    r"|(logs?/.*|[^/]*)\.log|log(\.txt)?|nohup\.out|slurm-[^/]*\.out|.*(\.swp|~)"
    r"|(.*/)?\.((github|idea|vscode|ipynb_checkpoints)/.*|git(ignore|attributes)|editorconfig"
    r"|ds_store|pre-commit-config\.yaml)",
    re.IGNORECASE,
)


def can_change_a_result(name: str) -> bool:
    """For a project's file that no argument names. Documents and logs can't."""
    return not _NO_INPUT.fullmatch(name)


def files_under(path: Path, *, without: Path | None = None) -> Iterator[tuple[str, int, int]]:
    """Each one's path, size and time. It follows links, as a program would."""
    waiting = [("", frozenset[tuple[int, int]]())]
    while waiting:
        name, above = waiting.pop()
        with suppress(OSError):  # a link that leads nowhere, or a folder that can't be read
            status = os.stat(full := f"{path}/{name}" if name else path)  # noqa: PTH116
            identity = status.st_dev, status.st_ino
            if stat.S_ISREG(status.st_mode):
                yield name, status.st_size, status.st_mtime_ns
            elif identity not in above and not (without and Path(full).resolve() == without):
                start, above = f"{name}/" if name else "", above | {identity}
                names = os.listdir(full)  # noqa: PTH208
                waiting += [(start + each, above) for each in names if each not in _SKIPPED]


def listing_of(path: Path, *, without: Path | None = None) -> Listing:
    return {name: (size, at) for name, size, at in files_under(path, without=without)}


def hash_of_listing(listing: Listing) -> str:
    """In whole seconds, which is all that some ways of copying keep."""
    return combined({name: f"{size} {at // 10**9}" for name, (size, at) in listing.items()})


def combined(contents: Mapping[str, str]) -> str:
    counting = sorted(item for item in contents.items() if item[1])
    return hashlib.sha256(json.dumps(counting).encode()).hexdigest()[:16]


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    names = (name for name in {**now, **before} if before.get(name, "") != now.get(name, ""))
    return [
        name + ("" if before.get(name) else " (new)") + ("" if now.get(name) else " (gone)")
        for name in names
    ]


def about_changes(names: list[str]) -> str:
    if [name for name in names if name.startswith(PACKAGE)][NAMES_SHOWN:]:
        names = [*(name for name in names if not name.startswith(PACKAGE)), "the packages"]
    return (
        f"Changed since the resumed run: {listed(names, NAMES_SHOWN)}. Trials that had "
        "finished run again, from their checkpoints if they have any."
    )


class Hasher:
    """With a `cache` folder, it reads a file again only once its size or time has changed."""

    def __init__(self, cache: Path | None = None) -> None:
        self._cache = cache

    def of_path(self, path: Path, *, without: Path | None = None) -> str:
        listing = listing_of(path, without=without)
        if len(listing) > MAX_READ_FILES or sum(n for n, _ in listing.values()) > MAX_READ_BYTES:
            return hash_of_listing(listing)
        return combined(self._of_listed(path, listing))

    def of_files(self, folder: Path, names: Iterable[str]) -> Contents:
        """A name may lead out of `folder`, or be absolute."""
        found = ((name, os.stat(os.path.join(folder, name))) for name in names)  # noqa: PTH116, PTH118
        return self._of_listed(folder, {name: (s.st_size, s.st_mtime_ns) for name, s in found})

    def _of_listed(self, top: Path, listing: Listing) -> Contents:
        file = self._cache and self._cache / hashlib.sha256(bytes(top)).hexdigest()[:32]
        known: dict[str, list[int | str]] = {}
        with suppress(OSError, ValueError):
            known = json.loads(file.read_bytes()) if file else {}
        hashes = {n: str(known[n][2]) for n in listing if tuple(known.get(n, ())[:2]) == listing[n]}
        settled_at = time.time_ns() - CLOCK_TICK_NS
        if unread := [name for name in listing if name not in hashes]:
            with ThreadPoolExecutor(READS_AT_ONCE) as pool:
                shares = [unread[start::READS_AT_ONCE] for start in range(READS_AT_ONCE)]
                for share in pool.map(lambda names: {n: _hash(top / n) for n in names}, shares):
                    hashes |= share
            known = known if len(known) < 2 * MAX_READ_FILES else {}
            known |= {n: [*listing[n], hashes[n]] for n in listing if listing[n][1] < settled_at}
            with suppress(OSError):  # it only saves time
                if file:
                    write_atomically(file, json.dumps(known).encode())
        return {name: hashes[name] for name in listing}


def _hash(path: Path) -> str:
    try:
        return hash_of(path)
    except PermissionError:
        return "unreadable"
