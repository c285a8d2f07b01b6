"""Turns series into what is stored of them, and reads that back."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, cast

from cuda_farm.core.curves import Curve, Point, window_of
from cuda_farm.core.layout import FORMAT
from cuda_farm.core.records import MetricFacts, StoredCurve, StoredCurves
from cuda_farm.report.metric_names import is_noisy, is_of_all
from cuda_farm.report.series_names import Series

MAX_TIMES = 50


class _Value(NamedTuple):
    last: float
    range: Sequence[float]  # as `MetricFacts` has it
    how: str = ""


def curves_record(
    series: Mapping[str, Series], stated: Mapping[str, float], *, keeps_logged: bool = True
) -> StoredCurves:
    """The `stated` final values win. Without `keeps_logged`, they alone give the metrics."""
    names = [name for name in series if name not in stated] if keeps_logged or not stated else []
    logged = {name: _value_of(name, series) for name in names}
    last = {**stated, **{name: each.last for name, each in logged.items()}}
    facts = {
        "not_finite": {name: _word(v) for name, v in last.items() if not math.isfinite(v)},
        "ranges": {name: each.range for name, each in logged.items() if each.range},
        "derived": {name: each.how for name, each in logged.items() if each.how},
        "stated": list(stated) if logged else [],
    }
    curves = {name: _stored(each.curve) for name, each in series.items() if not each.parts}
    for name, each in series.items():
        for part in curves.keys() & each.parts:
            curves[part]["part_of"] = name
    record: StoredCurves = {
        "format": FORMAT,
        "run": "",
        "metrics": {name: value for name, value in last.items() if math.isfinite(value)},
        "curves": curves,
        "seconds": 0,
        "interruptions": 0,
    }
    return cast(StoredCurves, {**record} | {key: value for key, value in facts.items() if value})


def facts_of(record: StoredCurves) -> MetricFacts:
    return cast(MetricFacts, {k: v for k, v in record.items() if k in MetricFacts.__annotations__})


def write_curves(path: Path, record: StoredCurves | None) -> None:
    path.unlink(missing_ok=True)  # that of a run which was resumed in place
    if record and record["curves"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        shown = {key: value for key, value in record.items() if key != "before"}
        path.write_text(json.dumps(shown, separators=(",", ":")))


def values_of(curve: StoredCurve) -> list[float]:
    values = curve["values"]
    if None in values:
        return [math.nan if value is None else value for value in values]
    return cast(list[float], values)


def points_of(curve: StoredCurve) -> list[Point]:
    return list(zip(curve["steps"], values_of(curve), strict=True))


def times_of(curve: StoredCurve, *, started_at: float) -> list[float]:
    """Of each point. Those between two that are known are spread evenly."""
    times: list[float] = []
    for (start, early), (end, late) in itertools.pairwise(
        [(-1, started_at), *curve.get("times", ())]
    ):
        early = min(early or late, late)
        times += [early + (late - early) * n / (end - start) for n in range(1, end - start + 1)]
    return times or [started_at] * len(curve["steps"])


def _value_of(name: str, series: Mapping[str, Series]) -> _Value:
    each = series[name]
    parts = [_value_of_curve(name, series[part].curve) for part in each.counted if part in series]
    if not parts:
        return _value_of_curve(name, each.curve)
    first, last = (each.counted[place].removesuffix(f"/{name}") for place in (0, -1))
    if not parts[1:]:
        is_last = each.counted[0] == each.parts[-1] and not is_of_all(last.replace("_", " "))
        place = f", the last of {len(each.parts)} trainings" if is_last else ""
        return parts[0]._replace(how=f"that of {last}{place}")
    ranges = zip(*(part.range for part in parts), strict=False)
    mean = sum(part.last for part in parts) / len(parts)
    return _Value(mean, list(map(fmean, ranges)), f"the mean of {first} to {last}")


def _value_of_curve(name: str, curve: Curve) -> _Value:
    values: Sequence[float] = curve.values
    if not math.isfinite(sum(values)):
        values = [value for value in values if math.isfinite(value)]
    window = min(len(values), window_of(curve.reports)) if is_noisy(name) else 1
    if window < 2:
        return _Value(curve.values[-1], [min(values), max(values), values[-1]] if values else [])
    sums = [0, *itertools.accumulate(values)]
    means = [(late - early) / window for early, late in zip(sums, sums[window:], strict=False)]
    last = curve.value_of_report(curve.reports, is_noisy=True)
    return _Value(last, [min(means), max(means), means[-1]], f"a mean of {window} reports in a row")


def _stored(curve: Curve) -> StoredCurve:
    stored: StoredCurve = {
        "steps": [int(step) if step.is_integer() else step for step in curve.steps],
        "values": [value if math.isfinite(value) else None for value in curve.values],
    }
    if (axis := curve.axis + ", counted on" * bool(curve.lap.after)) != "step":
        stored["axis"] = axis
    if curve.resumed_at:
        stored["resumed_at"] = curve.resumed_at
    # Points that were found together have the time of the last of them.
    places = {at: place for place, at in enumerate(curve.times) if at}
    if known := sorted((place, round(at, 2)) for at, place in places.items()):
        stored["times"] = known[:: -(len(known) // MAX_TIMES + 1)][::-1]
    return stored


def _word(value: float) -> str:
    return "NaN" if math.isnan(value) else str(value)
