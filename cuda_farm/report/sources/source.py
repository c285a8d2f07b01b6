"""What the sources of metrics share."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, Self

MAX_RECORD_BYTES = 2**20
_CHECKED_BYTES = 256
# A table with no column of steps is taken for metrics only under such a name.
_NAMED_LIKE_METRICS = re.compile(r"metric|history|progress|scalars|(^|[^a-z])logs?[^a-z]", re.I)
COUNTED = "report"  # the axis of values that come with no step


class Place(NamedTuple):
    """Where in its file a series is."""

    axis: str = "step"
    label: str = ""  # such as a row's phase or fold
    is_aside: bool = False  # it gives way to any other series of its name
    is_per_sample: bool = False


# Takes a metric's name, a step, its value there and the time, or 0 if the file has none.
Report = Callable[[str, float, float, float], None]
Reports = Callable[[Place], Report]


class ReadAgain(Exception):
    """The file has turned out to be laid out otherwise than its start suggested."""


class GrowingFile(ABC):
    """It reads on from where it stopped, or from the start if the file was rewritten."""

    title = ""  # stands before a metric's name, where another kind of file has that name too

    def __init__(self, name: str) -> None:
        self.name, self.offset, self.digest = name, 0, ""
        self.has_no_metrics = False
        self.problem = ""  # why some of it can't be read, if it looks like metrics

    @staticmethod
    @abstractmethod
    def may_hold_metrics(name: str) -> bool: ...

    @abstractmethod
    def _read_on(self, file: IO[bytes], reports: Reports, *, end: int, is_whole: bool) -> None:
        """Moves `offset` past each record. `is_whole` says that the last one isn't cut off."""

    @staticmethod
    def known_as(name: str) -> str:
        """Files that repeat each other have one such name, and only the newest is read."""
        return name

    def afresh(self) -> Self:
        """To read it from the start, with what has been learned of its layout."""
        return type(self)(self.name)

    def was_rewritten(self, path: Path) -> bool:
        return bool(self.offset) and digest_of(path, self.offset) != self.digest

    def read(self, path: Path, reports: Reports, *, end: int, is_whole: bool) -> None:
        with path.open("rb") as file:
            file.seek(self.offset)
            try:
                self._read_on(file, reports, end=end, is_whole=is_whole)
            finally:
                self.digest = _digest(file, self.offset)

    def _lines(self, file: IO[bytes], *, end: int, is_whole: bool) -> Iterator[tuple[str, int]]:
        """Each with the offset after it."""
        position, rest = self.offset, b""
        while chunk := file.read(max(0, min(2**16, end - file.tell()))):
            *lines, rest = (rest + chunk).splitlines(keepends=True)
            if rest.endswith((b"\n", b"\r")) or (is_whole and file.tell() == end):
                lines, rest = [*lines, rest], b""
            for line in lines:
                position += len(line)
                yield line.decode(errors="replace").lstrip("\ufeff\0"), position
            if len(rest) > MAX_RECORD_BYTES:
                self._give_up(f"a line is longer than {MAX_RECORD_BYTES >> 20} MiB")
                return

    def _give_up(self, cause: str) -> None:
        self.has_no_metrics = True
        self.problem = cause if self._looks_like_metrics else ""

    @property
    def _looks_like_metrics(self) -> bool:
        return is_named_like_metrics(self.name) and not self.name.endswith((".log", ".txt"))


def is_named_like_metrics(name: str) -> bool:
    return bool(_NAMED_LIKE_METRICS.search(name.rpartition("/")[2]))


def digest_of(path: Path, length: int) -> str:
    """Of both ends of its first bytes."""
    with path.open("rb") as file:
        return _digest(file, length)


def _digest(file: IO[bytes], length: int) -> str:
    size = min(length, _CHECKED_BYTES)
    file.seek(0)
    start = file.read(size)
    file.seek(length - size)
    return hashlib.sha256(start + file.read(size)).hexdigest()[:16]
