"""Turns curves into what is stored of them, and reads that back."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from cuda_farm.core.curves import Curve, Point
from cuda_farm.core.layout import FORMAT
from cuda_farm.core.records import MetricFacts, StoredCurve, StoredCurves

_FACTS = ("not_finite", "ranges", "stated")


def curves_record(
    curves: Mapping[str, Curve], stated: Mapping[str, float], *, keeps_logged: bool = True
) -> StoredCurves:
    """`stated` is metrics.json, which wins. Without `keeps_logged`, it alone gives the metrics."""
    logged = {name: c.values[-1] for name, c in curves.items() if name not in stated}
    last = {**stated, **(logged if keeps_logged or not stated else {})}
    finite = {
        name: [v for v in curves[name].values if math.isfinite(v)] for name in last.keys() & logged
    }
    facts = {
        "not_finite": {name: _word(v) for name, v in last.items() if not math.isfinite(v)},
        "ranges": {name: [min(v), max(v), v[-1]] for name, v in finite.items() if v},
        "stated": list(stated) if len(last) > len(stated) else [],
    }
    return {
        **cast(MetricFacts, {key: value for key, value in facts.items() if value}),
        "format": FORMAT,
        "run": "",
        "metrics": {name: value for name, value in last.items() if math.isfinite(value)},
        "curves": {name: _stored(curve) for name, curve in curves.items()},
        "seconds": 0,
        "interruptions": 0,
    }


def facts_of(record: StoredCurves) -> MetricFacts:
    return cast(MetricFacts, {key: value for key, value in record.items() if key in _FACTS})


def write_curves(path: Path, record: StoredCurves | None) -> None:
    path.unlink(missing_ok=True)  # that of a run which was resumed in place
    if record and record["curves"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(record, separators=(",", ":")))


def points_of(curve: StoredCurve) -> list[Point]:
    values = (math.nan if value is None else value for value in curve["values"])
    return list(zip(curve["steps"], values, strict=True))


def _stored(curve: Curve) -> StoredCurve:
    return {
        "steps": [int(step) if step.is_integer() else step for step in curve.steps],
        "values": [value if math.isfinite(value) else None for value in curve.values],
    }


def _word(value: float) -> str:
    return "NaN" if math.isnan(value) else str(value)
