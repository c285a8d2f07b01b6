"""What the sources of metrics share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

MAX_RECORD_BYTES = 2**20
_CHECKED_BYTES = 256
# In the order of preference.
STEP_NAMES = (
    *("global_step", "step", "_step", "steps", "total_timesteps", "timesteps", "timestep"),
    *("iteration", "iter", "update", "epoch", "episode"),
)
# A table with no column of steps is taken for metrics only under such a name.
NAMED_LIKE_METRICS = re.compile(r"metric|history|progress|scalars|(^|[^a-z])logs?[^a-z]", re.I)

# Takes a metric's name, a step and its value there.
Report = Callable[[str, float, float], None]


class GrowingFile(ABC):
    """It reads on from where it stopped, or from the start if the file was rewritten."""

    def __init__(self, name: str) -> None:
        self.name, self.offset, self._seen = name, 0, (b"", b"")
        self.has_no_metrics = False

    @staticmethod
    @abstractmethod
    def may_hold_metrics(name: str) -> bool: ...

    @abstractmethod
    def _read_on(self, file: IO[bytes], report: Report, *, end: int, is_whole: bool) -> None:
        """Moves `offset` past each record. `is_whole` says that the last one isn't cut off."""

    def was_rewritten(self, path: Path) -> bool:
        with path.open("rb") as file:
            return self._both_ends(file) != self._seen

    def read(self, path: Path, report: Report, *, end: int, is_whole: bool) -> None:
        with path.open("rb") as file:
            file.seek(self.offset)
            try:
                self._read_on(file, report, end=end, is_whole=is_whole)
            finally:
                self._seen = self._both_ends(file)

    def _both_ends(self, file: IO[bytes]) -> tuple[bytes, bytes]:
        """The two ends of what has been read."""
        size = min(self.offset, _CHECKED_BYTES)
        file.seek(0)
        start = file.read(size)
        file.seek(self.offset - size)
        return start, file.read(size)

    def _lines(self, file: IO[bytes], *, end: int, is_whole: bool) -> Iterator[str]:
        while self.offset < end and not self.has_no_metrics:
            line = file.readline(MAX_RECORD_BYTES)
            self.has_no_metrics = len(line) == MAX_RECORD_BYTES
            if not (line.endswith(b"\n") or (line and is_whole)):
                return
            self.offset += len(line)
            if text := line.decode("utf-8-sig", errors="replace").strip("\r\n\0"):
                yield text


def step_name_among(names: Iterable[str]) -> str | None:
    by_ending = {name.rpartition("/")[2].lower(): name for name in names}
    return next((by_ending[name] for name in STEP_NAMES if name in by_ending), None)


def numbers_in(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count("/") < 3:
            yield from numbers_in(value, f"{prefix}{name}/")
        elif type(value) is float or (type(value) is int and abs(value) < 1e300):
            yield prefix + name, float(value)
