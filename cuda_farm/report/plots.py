"""Lays out line plots, for the report to draw as SVG."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

WIDTH, HEIGHT = 440, 210
LEFT, RIGHT, TOP, BOTTOM = 52, 420, 10, 170

Points = Sequence[tuple[float, float | None]]


@dataclass(frozen=True, kw_only=True)
class Plot:
    title: str
    x_label: str
    lines: list[tuple[str, str]]  # a label, and SVG points
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def plot(
    title: str, series: dict[str, Points], *, x_label: str, ceiling: float | None = None
) -> Plot | None:
    """With a `ceiling`, the scale runs from 0 to at least that. None if nothing was measured."""
    known = {
        label: kept
        for label, points in series.items()
        if (kept := [(x, y) for x, y in points if y is not None and math.isfinite(y)])
    }
    if not known:
        return None
    xs, ys = zip(*(point for points in known.values() for point in points), strict=True)
    x_axis = Axis.of([0, *xs], LEFT, RIGHT)
    y_axis = Axis.of(ys if ceiling is None else [0, ceiling, *ys], BOTTOM, TOP)
    across, up = x_axis.at, y_axis.at
    return Plot(
        title=title,
        x_label=x_label,
        # The first point comes twice, so that a line of one point is a dot.
        lines=[
            (label, " ".join(f"{across(x)},{up(y)}" for x, y in [points[0], *points]))
            for label, points in known.items()
        ],
        x_ticks=list(x_axis.ticks),
        y_ticks=list(y_axis.ticks),
    )


@dataclass(frozen=True)
class Axis:
    """Maps values onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    is_log: bool = False
    ticks: Sequence[tuple[float, str]] = ()

    @classmethod
    def of(
        cls,
        values: Sequence[float],
        start: float,
        end: float,
        *,
        may_be_log: bool = False,
        log_from: float = 100,
    ) -> "Axis":
        if may_be_log and 0 < log_from * min(values) <= max(values):
            axis = cls(math.log10(min(values)), math.log10(max(values)), start, end, is_log=True)
            powers = range(math.ceil(axis.low - 1e-9), math.floor(axis.high + 1e-9) + 1)
            marked = [10.0**power for power in powers[:: len(powers) // 6 + 1]]
        else:
            axis = cls(*_span(list(values)), start, end)
            marked = _ticks(axis.low, axis.high)
        return replace(axis, ticks=[(axis.at(value), _label(value)) for value in marked])

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "Axis":
        axis = cls(-0.5, len(names) - 0.5, LEFT, RIGHT)
        return replace(axis, ticks=[(axis.at(place), name) for place, name in enumerate(names)])

    def at(self, value: float) -> float:
        """A value that is far off the scale is brought nearer, for a page to cut off."""
        if self.is_log:
            value = math.log10(value) if value > 0 else -math.inf
        share = (value - self.low) / (self.high - self.low)
        share = share if -50 < share < 50 else math.copysign(50, share)
        return round(self.start + (self.end - self.start) * share, 1)


def _span(values: list[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = 0 if high - low > 1e-6 * abs(high) else abs(high) / 10 or 1
    return low - margin, high + margin


def _ticks(low: float, high: float) -> list[float]:
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= 5.5)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _label(value: float) -> str:
    if value and not 1e-3 <= abs(value) < 1e12:
        return re.sub(r"\.?0*e\+?(-?)0?", r"e\1", f"{value:.2e}")
    for suffix, scale in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= scale:
            return f"{value / scale:.5g}{suffix}"
    return f"{value:.5g}"
