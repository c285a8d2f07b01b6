"""Reads the metrics.json that a program may leave."""

import json
from pathlib import Path

from cuda_farm.worker.layout import METRICS

MAX_BYTES = 2**20
MAX_METRICS = 200


def read_metrics(folder: Path) -> tuple[dict[str, float], str]:
    """The numbers, and a note on anything that was left out. A bad file fails nothing."""
    path = folder / METRICS
    if not path.is_file():
        return {}, ""
    if path.stat().st_size > MAX_BYTES:
        return {}, f"{METRICS} is above {MAX_BYTES >> 20} MiB, and isn't read."
    try:
        found = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        return {}, f"{METRICS} isn't valid JSON ({error}), and isn't read."
    if not isinstance(found, dict):
        return {}, f'{METRICS} isn\'t read: it must map names to numbers, as in {{"loss": 0.1}}.'
    usable = [(name, value) for name, value in found.items() if _is_number(value)]
    metrics = dict(usable[:MAX_METRICS])
    if others := [name for name in found if name not in metrics]:
        return metrics, (
            f"{METRICS} may hold {MAX_METRICS} finite numbers. Left out: {', '.join(others[:10])}."
        )
    return metrics, ""


def _is_number(value: object) -> bool:
    # NaN fails the comparison.
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
