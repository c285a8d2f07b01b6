"""Lays out line plots, for the report to draw as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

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
    x_span = _span([0, *xs])
    y_span = _span([*ys] if ceiling is None else [0, ceiling, *ys])

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (x - x_span[0]) / (x_span[1] - x_span[0]), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (y - y_span[0]) / (y_span[1] - y_span[0]), 1)

    return Plot(
        title=title,
        x_label=x_label,
        # The first point comes twice, so that a line of one point is a dot.
        lines=[
            (label, " ".join(f"{across(x)},{up(y)}" for x, y in [points[0], *points]))
            for label, points in known.items()
        ],
        x_ticks=[(across(x), _label(x)) for x in _ticks(*x_span)],
        y_ticks=[(up(y), _label(y)) for y in _ticks(*y_span)],
    )


def _span(values: list[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = 0 if high - low > 1e-6 * abs(high) else abs(high) / 10 or 1
    return low - margin, high + margin


def _ticks(low: float, high: float) -> list[float]:
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= 5.5)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _label(value: float) -> str:
    for suffix, scale in (("M", 1e6), ("k", 1e3)):
        if abs(value) >= scale:
            return f"{value / scale:.5g}{suffix}"
    return f"{value:.5g}"
