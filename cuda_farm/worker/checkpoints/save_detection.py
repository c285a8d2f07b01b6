"""What a file's name, size and content say about whether it is whole."""

import re
import time
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from cuda_farm.core.files import Version
from cuda_farm.core.layout import CHECKPOINT
from cuda_farm.core.records import FileEntry

Value = TypeVar("Value")

# Between the files of one checkpoint, a program pauses for less than this.
QUIET_SECONDS = 1.0
OPENING_SECONDS = 30
# A file below this share of its usual size may be cut short.
SHRUNK = 0.9
_LOG = re.compile(
    r"\.(log|csv|tsv|jsonl|out|wandb)$|tfevents|(^|[/_.-])(logs?|progress)[^/]*\.txt$"
)


def is_log(name: str) -> bool:
    """A log is open for the whole run, and any start of one is valid."""
    return bool(_LOG.search(name))


def is_stream(name: str) -> bool:
    """Among the files that are judged alone, a text file is also of use as far as it goes."""
    return is_log(name) or name.endswith(".txt")


def is_state(name: str) -> bool:
    """Whether a trial's file is one of those that must be whole, and of one moment."""
    return name.startswith(f"{CHECKPOINT}/") and not is_log(name)


def state_of(files: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in files.items() if is_state(name)}


def without_logs(files: dict[str, Version]) -> dict[str, Version]:
    return {name: version for name, version in files.items() if not is_log(name)}


def looks_cut_short(
    folder: Path, changed: dict[str, Version], earlier_sizes: dict[str, int]
) -> str | None:
    """After a failure: a file that is a zip archive without its end, or smaller than its kin."""
    usual: dict[str, list[int]] = defaultdict(list)
    for name, size in earlier_sizes.items():
        usual[_family(name)].append(size)
    for name, version in without_logs(changed).items():
        is_short = version.size < SHRUNK * min(usual[_family(name)], default=0)
        if not version.link and (is_short or is_cut_zip(folder / name)):
            return name
    return None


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


def _family(name: str) -> str:
    return re.sub(r"\d+", "", name)
