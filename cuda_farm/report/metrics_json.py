"""Reads the final values that a program states in its metrics.json."""

import json
import math
from pathlib import Path

from cuda_farm.core.layout import METRICS
from cuda_farm.report.sources.cells import cells_in
from cuda_farm.report.sources.json_history import rows_in

MAX_BYTES = 2**20
MAX_STATED = 200


def read_stated(path: Path) -> tuple[dict[str, float], str]:
    """Its numbers, NaN included, and a note on anything that was left out."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError:
        return {}, ""
    if content.count(b'}\n{"') + content.count(b'}\r\n{"'):  # it is JSON lines
        return {}, ""
    if len(content) > MAX_BYTES:
        return {}, f"{METRICS} is above {MAX_BYTES >> 20} MiB, so it gives no final values."
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        return {}, f"{METRICS} isn't valid JSON ({error}), and isn't read."
    if not isinstance(found, dict):
        advice = f'{METRICS} isn\'t read: it must map names to numbers, as in {{"loss": 0.1}}.'
        return {}, "" if rows_in(found) else advice
    numbers = [(name, cell) for name, cell in cells_in(found) if isinstance(cell, float)]
    metrics = dict(numbers[:MAX_STATED])
    taken = {name.partition("/")[0] for name in metrics} | metrics.keys()
    taken |= {name for row in rows_in(found)[:1] for name in row}  # which are read as curves
    if others := [name for name in found if name not in taken]:
        left_out = ", ".join(others[:10])
        return metrics, f"{METRICS} may hold {MAX_STATED} numbers. Left out: {left_out}."
    return metrics, ""


def read_metrics(folder: Path) -> tuple[dict[str, float], str]:
    """Only the finite numbers of its metrics.json."""
    metrics, note = read_stated(folder / METRICS)
    return {name: value for name, value in metrics.items() if math.isfinite(value)}, note
