"""The task's log, which many threads write to."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from cuda_farm.core.layout import DETAIL_MARK

_lock = threading.RLock()


def say(text: str) -> None:
    # A log that has gone away, as when the agent dies, mustn't stop a checkpoint.
    with _lock, suppress(OSError):
        sys.stdout.write(f"{text}\n")
        sys.stdout.flush()


def detail(text: str) -> str:
    """Marks a line that a person who watches the run doesn't need."""
    return "\n".join(DETAIL_MARK + line for line in text.split("\n"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], at_most: int) -> str:
    more = f" and {len(names) - at_most:,} more" if names[at_most:] else ""
    return ", ".join(names[:at_most]) + more


def size_text(size_bytes: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return counted(int(size_bytes), "byte")


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    if minutes:
        return f"{minutes} min {rest} s"
    return f"{seconds:.1f} s" if seconds < 10 else f"{rest} s"
