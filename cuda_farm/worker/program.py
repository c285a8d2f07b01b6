"""The runtime as a bundle's own program sees it. That runs in the job's Python, 3.10 or later.

The runtime puts its archive on such a program's import path, and passes NAME=VALUE arguments.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.layout import DETAILS, METRICS

# The last line that the program printed is then the whole reason.
REFUSED = 65


@dataclass(kw_only=True)
class Details:
    """What the report shows of a trial, beyond its metrics."""

    facts: dict[str, str]
    seconds: dict[str, float] = field(default_factory=dict)  # where its time went
    curve: Sequence[tuple[int, float]] = ()  # by step
    curve_title: str = "Return while training"
    pictures: dict[str, str] = field(default_factory=dict)  # captions, by the JPEG file's name
    clip: str = ""
    best_files: Sequence[str] = ()  # the best trial's are copied to the top of the output folder
    gpu_unneeded: str = ""  # why it left a GPU alone


def run_program(main: Callable[[dict[str, str]], None]) -> int:
    try:
        main(dict(word.partition("=")[::2] for word in sys.argv[1:]))
    except FarmError as error:
        print(" ".join(str(error).split()))
        return REFUSED
    return 0


def output_dir() -> Path:
    return Path(os.environ["OUTPUT_DIR"])


def checkpoint_dir() -> Path:
    return Path(os.environ["CHECKPOINT_DIR"])


def cores() -> int:
    return int(os.environ["CUDA_FARM_CORES"])


def checkpoint_seconds() -> float:
    return float(os.environ["CUDA_FARM_CHECKPOINT_SECONDS"])


def trial_values() -> dict[str, Any]:
    return dict(json.loads(os.environ["CUDA_FARM_VALUES"]))


def report_progress(share: float) -> None:
    """A sweep's progress is counted in trials instead."""
    if not trial_values():
        print(f"openjd_progress: {min(100 * share, 100):.1f}")


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    """The runtime syncs nothing while a file is open there, so the files stay of one moment."""
    marker = folder / "saving"
    with marker.open("w"):
        yield
        marker.unlink()


def write_results(metrics: Mapping[str, float | None], details: Details) -> None:
    known = {name: value for name, value in metrics.items() if value is not None}
    (output_dir() / METRICS).write_text(json.dumps(known))
    (output_dir() / DETAILS).write_text(json.dumps(asdict(details)))
