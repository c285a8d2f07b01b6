"""Lays out learning curves and plots of parameters, for a page to draw as SVG."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuda_farm.core.curves import Point, thinned
from cuda_farm.core.records import StoredCurve
from cuda_farm.report.curve_records import values_of
from cuda_farm.report.plots import BOTTOM, LEFT, RIGHT, TOP, Axis

MAX_CATEGORIES = 8
MAX_CATEGORY_CHARACTERS = 44  # across the whole axis
# A line leaves the chart where it is this many times further from the others than they range.
FAR = 10
OFF_THE_SCALE = "Some values are off the scale."


@dataclass(frozen=True, kw_only=True)
class Trace:
    label: str
    points: Sequence[Point]
    style: int | None  # None for one of the unnamed rest
    resumed_at: Sequence[float] = ()
    axis: str = "step"
    is_best: bool = False


@dataclass(frozen=True, kw_only=True)
class Line:
    trace: Trace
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


def trace_of(
    curve: StoredCurve, *, at_most: int, label: str, style: int | None, is_best: bool = False
) -> Trace:
    return Trace(
        label=label,
        points=thinned(_spread(curve["steps"]), values_of(curve), at_most),
        style=style,
        resumed_at=curve.get("resumed_at", ()),
        axis=curve.get("axis", "step"),
        is_best=is_best,
    )


def curve_chart(title: str, traces: Iterable[Trace], *, note: str = "") -> Chart | None:
    known = [(each, kept) for each in traces if (kept := _finite(each.points))]
    if not known:
        return None
    x = Axis.of([each.points[end][0] for each, _ in known for end in (0, -1)], LEFT, RIGHT)
    y, is_cut = _scale([[value for _, value in kept] for _, kept in known], BOTTOM, TOP)
    lines = [
        Line(
            trace=each,
            # The first point comes twice, so that a line of one point is a dot.
            points=" ".join(
                [f"{x.at(step):g},{y.at(value):g}" for step, value in (kept[0], *kept)]
            ),
            end=(x.at(kept[-1][0]), max(TOP, min(BOTTOM, y.at(kept[-1][1])))),
            marks=[x.at(step) for step in each.resumed_at],
            breaks_at=None if math.isfinite(each.points[-1][1]) else x.at(kept[-1][0]),
        )
        for each, kept in known
    ]
    axes = " or ".join(Counter(each.axis for each, _ in known))
    note = f"{note} {OFF_THE_SCALE * is_cut}".strip()
    return Chart(title=title, x=x, y=y, x_label=axes, lines=lines, note=note)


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
    y, is_cut = _scale([[result] for _, result, _ in trials], BOTTOM - 6, TOP + 6)
    dots = [
        (place, max(TOP, min(BOTTOM, y.at(result))), f"{trial}: {value}")
        for place, (value, result, trial) in zip(places, trials, strict=True)
    ]
    hollow = {f"{trial}: {value}" for value, _, trial in trials if trial in pruned}
    note = f"{note} {OFF_THE_SCALE * is_cut}".strip()
    return Chart(
        title=f"{metric} by {name}", x=x, y=y, x_label="", dots=dots, hollow=hollow, note=note
    )


def _scale(lines: Sequence[Sequence[float]], start: float, end: float) -> tuple[Axis, bool]:
    """One that fits the ordinary lines, and whether any other leaves it. The first is the best."""
    lows, highs = list(map(min, lines)), list(map(max, lines))
    limit = FAR**3 * max(1, abs(lows[0]), abs(highs[0]))  # most of them may have blown up
    low = min(lows[0], statistics.median_high(each for each in lows if each > -limit))
    high = max(highs[0], statistics.median_low(each for each in highs if each < limit))
    reach = FAR * max(high - low, abs(high), abs(low))
    fitting = [
        value
        for ends in zip(lows, highs, strict=True)
        if not reach or (low - reach <= ends[0] and ends[1] <= high + reach)
        for value in ends
    ]
    is_cut = len(fitting) < 2 * len(lines)
    if is_cut:  # a line is shown for as long as it is among the others
        top = max(fitting)
        fitting += [each for each in lows if low - reach <= each <= top]
    # One line that sinks towards 0 would flatten the others on a logarithmic scale.
    return Axis.of(fitting, start, end, may_be_log=max(fitting) >= FAR**2 * low), is_cut


def _spread(steps: Sequence[float]) -> Sequence[float]:
    """Points that share a step, as an epoch's batches do, are drawn between it and the next."""
    if 2 * len(distinct := list(dict.fromkeys(steps))) > len(steps):
        return steps
    gap = min((late - early for early, late in itertools.pairwise(distinct)), default=1)
    counts = Counter(steps)
    return [step + gap * n / counts[step] for step in distinct for n in range(counts[step])]


def _finite(points: Iterable[Point]) -> list[Point]:
    return [point for point in points if abs(point[1]) < 1e300]  # which NaN isn't


def _cut(text: str, length: int) -> str:
    """Names that are alike tend to differ at their ends."""
    return text if len(text) <= length else f"\u2026{text[1 - length :]}"
