"""What a name says about one of a trial's files: a log, part of a save, or a mere product."""

import functools
import re

from cuda_farm.core.layout import (
    CHECKPOINT,
    DETAILS,
    HOME,
    METRICS,
    OUTPUT,
    TEMPORARY,
    WORK,
    area_of,
)

_LOG = re.compile(
    r"\.(log|csv|tsv|jsonl|out|err|wandb)$|tfevents|(^|[/_.-])(logs?|progress)[^/]*\.txt$"
)
# No program continues from these, or from what a tracking library keeps.
_PRODUCT = re.compile(
    r"\.(png|jpe?g|gif|bmp|tiff?|webp|svg|pdf|html?|mp4|avi|mov|webm|wav|mp3|flac|ogg|ipynb|md"
    rf"|py|so|lock)$|/({re.escape(METRICS)}|{re.escape(DETAILS)})$|/(wandb|mlruns|dvclive|\.aim|\.neptune)/",
    re.IGNORECASE,
)
_DATABASE = re.compile(r"(.*\.(?:db|sqlite3?))(-wal|-shm|-journal)?$")
_SAVE_WORD = re.compile(
    r"(?<![a-z])(ckpt|chkpt|checkpoint|model|optim|sched|state|save|snapshot|weight|param|epoch"
    r"|step|iter|policy|agent|rng|latest|last|resume)[^/]*$",
    re.IGNORECASE,
)
_SAVE_FOLDER = re.compile(
    r"(ckpt|chkpt|checkpoint|snapshot).*/|(step|epoch|iter|iteration|update)s?[-_=.]?\d+/"
    r"|/(saves?|saved[-_]?models?|models?|weights|state|last|latest)/",
    re.IGNORECASE,
)
_WEIGHTS = re.compile(
    r"[g-z][^/]*\.(pt|pth|pth\.tar|safetensors|keras|msgpack)$|/[a-f][-_.\d]*\.pth?$", re.IGNORECASE
)
# Data sets and results are kept in these too.
_ARRAYS = re.compile(r"\.(pt|pth|pkl|pickle|bin|h5|npz|joblib)$", re.IGNORECASE)
# As in `00042.json` or a hash, but not in `resnet50.json`.
_NUMBERED = re.compile(r"((?<![^\W_])\d+(?![^\W_])|\d{4}|[\da-f]{12})[^/]*$")
# As `tempfile` and `mktemp` make them.
RANDOM_NAME = re.compile(r"(?<![^/])tmp\.?\w{8}")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)


def is_log(name: str) -> bool:
    """A log is open for the whole run, and any start of one is valid."""
    return bool(_LOG.search(name))


def is_stream(name: str) -> bool:
    """Among the files that are judged alone, a text file is also of use as far as it goes."""
    return is_log(name) or name.endswith(".txt")


def database_of(name: str) -> str | None:
    """The SQLite database that it is, or is a journal of. Together they survive any crash."""
    found = area_of(name) != CHECKPOINT and _DATABASE.match(name)
    return found[1] if found else None


@functools.lru_cache(2**16)
def is_named_as_save(name: str) -> bool:
    """This and the next are for a file that `may_be_saved`."""
    patterns = (_SAVE_WORD, _SAVE_FOLDER, _WEIGHTS)
    return area_of(name) == CHECKPOINT or any(pattern.search(name) for pattern in patterns)


@functools.lru_cache(2**16)
def looks_like_checkpoint(name: str) -> bool:
    return is_named_as_save(name) or bool(_ARRAYS.search(name))


@functools.lru_cache(2**16)
def may_be_saved(name: str) -> bool:
    """Whether it may belong to a save, whose files must be whole and of one moment.

    A numbered file is more likely one of many results, each whole by itself.
    """
    if is_log(name) or area_of(name) not in (CHECKPOINT, OUTPUT, WORK, HOME, TEMPORARY):
        return False
    if area_of(name) == TEMPORARY and (RANDOM_NAME.search(name) or not is_named_as_save(name)):
        return False
    if area_of(name) != CHECKPOINT and (_PRODUCT.search(name) or database_of(name)):
        return False
    return is_named_as_save(name) or not _NUMBERED.search(name)


def is_watched(name: str) -> bool:
    """Numbered files come in thousands, and those that differ only in digits get one answer."""
    stem, dot, suffix = name.rpartition(".")
    return _is_watched(stem.translate(_AS_ZEROS) + dot + suffix)


@functools.lru_cache(2**12)
def _is_watched(name: str) -> bool:
    return is_log(name) or may_be_saved(name)
