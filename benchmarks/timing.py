"""Times commands against each other."""

import os
import statistics
import subprocess
import tempfile
import time


def median_seconds(*commands: list[str], rounds: int, variables: dict[str, str]) -> list[float]:
    """Interleaved, each run in a new folder, after one round that only warms the caches."""
    times = [[_seconds(command, variables) for command in commands] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def _seconds(command: list[str], variables: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(
            command, env=os.environ | variables, cwd=folder, capture_output=True, check=True
        )
        return time.perf_counter() - start
