"""Tells a half-written file by its size, its content and the way that its program ended."""

import re
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.files import Version
from cuda_farm.store.snapshot import FileEntry

# Opening a file empties it, and on a busy disk it shows as open only much later. So an empty file
# is treated as still being written for this long.
OPENING_SECONDS = 30
# A file below this share of its usual size may be cut short.
SHRUNK = 0.9
# The size of a smaller file, such as a loss as text, varies too much to be compared.
MIN_COMPARED_BYTES = 256
# A file that shrank longer ago than this had nothing to do with the program's end.
RECENT_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class ProcessExit:
    """Of a program that failed or was stopped."""

    was_killed: bool  # at a moment that we didn't choose
    closed_its_files: bool  # it exited, rather than died of a signal
    may_have_been_writing: bool
    is_orderly: bool  # asked to stop between two saves, it exited with 0
    signalled_at: float


def is_torn(
    path: Path, version: Version, earlier: FileEntry | None, *, exit: ProcessExit, was_open: bool
) -> bool:
    """For a file that is judged alone. `earlier` is its last whole version."""
    usual = earlier.get("size", 0) if earlier else 0
    if version.link or (
        earlier and (earlier.get("mtime_ns"), usual) == (version.mtime_ns, version.size)
    ):
        return False
    is_short = version.size < SHRUNK * usual and (not version.size or usual >= MIN_COMPARED_BYTES)
    is_recent = time.time() - version.mtime_ns / 1e9 < RECENT_SECONDS
    return (
        (was_open and not exit.closed_its_files)
        or (exit.may_have_been_writing and is_short and is_recent)
        or is_cut_zip(path)
    )


def is_any_cut_short(
    files: Mapping[str, Version], whole: Mapping[str, Version], locate: Callable[[str], Path]
) -> bool:
    """After a failure: whether a save has a zip with no end, or a file smaller than its like.

    `whole` is the save before.
    """
    changed = {name: v for name, v in files.items() if whole.get(name) != v and not v.link}
    newest = max(changed, key=lambda name: changed[name].mtime_ns, default="")
    usual: dict[str, list[int]] = defaultdict(list)
    for name, version in ({n: v for n, v in files.items() if n != newest} | dict(whole)).items():
        usual[re.sub(r"\d+", "", name)].append(version.size)
    return any(
        version.size < SHRUNK * min(usual[re.sub(r"\d+", "", name)], default=0)
        or is_cut_zip(locate(name))
        for name, version in changed.items()
    )


def is_being_rewritten(path: Path, version: Version, earlier: FileEntry | None) -> bool:
    """For a file that doesn't show as open. `earlier` is its last whole version."""
    if version.link or (earlier and earlier.get("mtime_ns") == version.mtime_ns):
        return False
    is_emptied = earlier is not None and not version.size
    is_fresh = time.time() - version.mtime_ns / 1e9 < OPENING_SECONDS
    return (is_emptied and is_fresh) or is_cut_zip(path)


def is_cut_zip(path: Path) -> bool:
    """PyTorch, NumPy and Stable-Baselines3 save zip archives, which end with their index."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and not zipfile.is_zipfile(file)
    return False
