"""Where a job's time goes: the steps before Train, and the parts of Train."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuda_farm.core.layout import TASK_RECORDS

# On the farm Train gets only the files of Cameras, so that step passes on the time of Frames.
STEP_SECONDS = f"{TASK_RECORDS}/steps.json"


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """A part within another is taken out of that one, so no second counts twice."""
        self.seconds.setdefault(name, 0.0)
        started, counted = time.perf_counter(), sum(self.seconds.values())
        yield
        within = sum(self.seconds.values()) - counted
        self.seconds[name] += time.perf_counter() - started - within


@contextmanager
def timed_step(output: Path, name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds = step_seconds(output) | {name: time.perf_counter() - started}
    (output / STEP_SECONDS).parent.mkdir(parents=True, exist_ok=True)
    (output / STEP_SECONDS).write_text(json.dumps(seconds))


def step_seconds(output: Path) -> dict[str, float]:
    """Empty for a resumed run, which skips those steps."""
    file = output / STEP_SECONDS
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def forget_steps(output: Path) -> None:
    (output / STEP_SECONDS).unlink(missing_ok=True)
