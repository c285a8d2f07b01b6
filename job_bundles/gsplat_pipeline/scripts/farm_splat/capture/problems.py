"""A fault of the capture is written down for CheckCapture, so that a retry doesn't repeat it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuda_farm.worker.errors import FarmError
from farm_splat.layout import PROBLEM


@contextmanager
def recorded(output: Path) -> Iterator[None]:
    output.mkdir(parents=True, exist_ok=True)
    (output / PROBLEM).unlink(missing_ok=True)
    try:
        yield
    except FarmError as error:
        (output / PROBLEM).write_text(" ".join(str(error).split()), "utf-8", errors="replace")
