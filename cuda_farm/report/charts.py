"""Lays out learning curves and plots of parameters, for a page to draw as SVG."""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuda_farm.core.curves import Point
from cuda_farm.report.plots import BOTTOM, LEFT, RIGHT, TOP, Axis

MAX_CATEGORIES = 8
MAX_CATEGORY_CHARACTERS = 44  # across the whole axis


@dataclass(frozen=True, kw_only=True)
class Series:
    label: str
    points: Sequence[Point]
    style: int | None  # None for one of the unnamed rest
    resumed_at: Sequence[float] = ()
    is_best: bool = False


@dataclass(frozen=True, kw_only=True)
class Line:
    series: Series
    points: str
    end: tuple[float, float]
    marks: list[float]
    breaks_at: float | None  # where it stopped being finite


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    x_label: str
    lines: list[Line] = field(default_factory=list)
    dots: list[tuple[float, float, str]] = field(default_factory=list)  # the best first
    hollow: Container[str] = ()  # the labels of those that were pruned
    note: str = ""


def curve_chart(title: str, curves: Iterable[Series], *, note: str = "") -> Chart | None:
    known = [(each, kept) for each in curves if (kept := _finite(each.points))]
    if not known:
        return None
    x = Axis.of([each.points[end][0] for each, _ in known for end in (0, -1)], LEFT, RIGHT)
    values = [pick(value for _, value in kept) for _, kept in known for pick in (min, max)]
    y = Axis.of(values, BOTTOM, TOP, may_be_log=True)
    lines = [
        Line(
            series=each,
            # The first point comes twice, so that a line of one point is a dot.
            points=" ".join(f"{x.at(step):g},{y.at(value):g}" for step, value in (kept[0], *kept)),
            end=(x.at(kept[-1][0]), y.at(kept[-1][1])),
            marks=[x.at(step) for step in each.resumed_at],
            breaks_at=None if math.isfinite(each.points[-1][1]) else x.at(kept[-1][0]),
        )
        for each, kept in known
    ]
    return Chart(title=title, x=x, y=y, x_label="step", lines=lines, note=note)


def parameter_chart(
    name: str, metric: str, trials: Sequence[tuple[Any, float, str]], pruned: Container[str] = ()
) -> Chart | None:
    """Each of `trials` is its value of the parameter, its objective and its name."""
    values = [value for value, _, _ in trials]
    kinds = list(dict.fromkeys(map(str, values)))
    is_numeric = all(type(value) in (int, float) for value in values)
    if len(kinds) < 2:
        return None
    if is_numeric and len(kinds) > 4:
        x, note = Axis.of(values, LEFT + 10, RIGHT - 10, may_be_log=True, log_from=30), ""
        places = [x.at(value) for value in values]
    else:
        shown = kinds[:MAX_CATEGORIES]  # those of the best trials
        note = f"The best {len(shown)} of its {len(kinds):,} values." if shown != kinds else ""
        shown.sort(key=float if is_numeric else str)
        x = Axis.of_names([_cut(each, MAX_CATEGORY_CHARACTERS // len(shown)) for each in shown])
        trials = [trial for trial in trials if str(trial[0]) in shown]
        places = [x.ticks[shown.index(str(value))][0] for value, _, _ in trials]
    y = Axis.of([result for _, result, _ in trials], BOTTOM - 6, TOP + 6, may_be_log=True)
    dots = [
        (place, y.at(result), f"{trial}: {value}")
        for place, (value, result, trial) in zip(places, trials, strict=True)
    ]
    hollow = {f"{trial}: {value}" for value, _, trial in trials if trial in pruned}
    return Chart(
        title=f"{metric} by {name}", x=x, y=y, x_label="", dots=dots, hollow=hollow, note=note
    )


def _finite(points: Iterable[Point]) -> list[Point]:
    return [point for point in points if abs(point[1]) < 1e300]  # which NaN isn't


def _cut(text: str, length: int) -> str:
    """Names that are alike tend to differ at their ends."""
    return text if len(text) <= length else f"\u2026{text[1 - length :]}"
