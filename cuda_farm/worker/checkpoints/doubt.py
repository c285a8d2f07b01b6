"""Finds what a program that didn't end by itself may have left half-written, and sets it aside."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.files import Version, empty, place
from cuda_farm.core.layout import ASIDE, CHECKPOINT, DOUBTFUL_CHECKPOINT, area_of
from cuda_farm.worker.checkpoints.good_files import GoodFiles
from cuda_farm.worker.checkpoints.pattern import TELLING_BYTES
from cuda_farm.worker.checkpoints.save_detection import SHRUNK, is_cut_zip, is_stream
from cuda_farm.worker.environments.trial_folders import TrialFolders

# A file that shrank longer ago than this had nothing to do with the program's end.
RECENT_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Death:
    was_killed: bool  # at a moment that we didn't choose
    closed_its_files: bool  # it exited, rather than died of a signal
    may_have_been_writing: bool
    is_orderly: bool  # asked to stop between two saves, it exited with 0
    signalled_at: float


def is_torn(
    name: str,
    version: Version,
    folders: TrialFolders,
    good: GoodFiles,
    *,
    death: Death,
    open_paths: Collection[Path],
) -> bool:
    """For a file that is judged alone, as an output is."""
    path, earlier = folders.locate(name), good.others.get(name, {})
    is_unchanged = (earlier.get("mtime_ns"), earlier.get("size")) == (
        version.mtime_ns,
        version.size,
    )
    if is_stream(name) or version.link or area_of(name) in ASIDE or is_unchanged:
        return False
    usual = earlier.get("size", 0)
    is_short = version.size < SHRUNK * usual and (not version.size or usual >= TELLING_BYTES)
    is_recent = time.time() - version.mtime_ns / 1e9 < RECENT_SECONDS
    was_open = path in open_paths and not death.closed_its_files
    return was_open or (death.may_have_been_writing and is_short and is_recent) or is_cut_zip(path)


def set_aside(torn: dict[str, Version], folders: TrialFolders, good: GoodFiles) -> None:
    """Where a file has an earlier, whole version, that takes its place."""
    empty(folders.root / DOUBTFUL_CHECKPOINT)
    good.drop(DOUBTFUL_CHECKPOINT)
    earlier = good.manifest
    for name, version in torn.items():
        if not version.link:
            aside = folders.root / DOUBTFUL_CHECKPOINT / name.removeprefix(f"{CHECKPOINT}/")
            aside.unlink(missing_ok=True)
            place(folders.locate(name), version, aside)
        folders.remove(name)
        good.absent |= {name: earlier[name]} if name in earlier else {}
