"""A metric's values by step, in bounded memory."""

import bisect
import itertools
import math
from array import array
from collections.abc import Container, Sequence

# A longer curve is thinned to half of this.
MAX_POINTS = 2000

Point = tuple[float, float]


class Curve:
    """A step that comes again replaces the old one and all after it, as after a resume.

    `counts` has the number of reports up to each point. Thinning keeps the points whose count is
    in `kept`.
    """

    def __init__(self, kept: Container[int] = ()) -> None:
        self.steps, self.values, self.counts = array("d"), array("d"), array("q")
        self._kept = kept

    def add(self, step: float, value: float, reports: int = 1) -> None:
        steps, counts = self.steps, self.counts
        if steps and step <= steps[-1]:
            place = bisect.bisect_left(steps, step)
            del steps[place:], self.values[place:], counts[place:]
        counts.append(counts[-1] + reports if counts else reports)
        steps.append(step)
        self.values.append(value)
        if len(steps) > MAX_POINTS:
            self._thin()

    def joined(self, later: Sequence["Curve"]) -> "Curve":
        whole = Curve(self._kept) if later else self
        for part in (self, *later) if later else ():
            reports = (after - before for before, after in itertools.pairwise((0, *part.counts)))
            for point in zip(part.steps, part.values, reports, strict=True):
                whole.add(*point)
        return whole

    def value_of_report(self, count: int) -> float:
        return self.values[bisect.bisect_left(self.counts, count)]

    def _thin(self) -> None:
        drawn = {step for step, _ in thinned(self.points(), MAX_POINTS // 2)}
        mask = [s in drawn or n in self._kept for s, n in zip(self.steps, self.counts, strict=True)]
        self.steps, self.values = (
            array("d", itertools.compress(c, mask)) for c in (self.steps, self.values)
        )
        self.counts = array("q", itertools.compress(self.counts, mask))

    def points(self) -> list[Point]:
        return list(zip(self.steps, self.values, strict=True))


def thinned(points: Sequence[Point], at_most: int) -> list[Point]:
    """The ends, and the lowest and highest of each stretch of steps, so no spike is lost."""
    if len(points) <= at_most:
        return list(points)
    start, width = points[0][0], (points[-1][0] - points[0][0]) / max(1, at_most // 2 - 2) or 1
    kept = {points[0][0]: points[0], points[-1][0]: points[-1]}
    for _, group in itertools.groupby(points, lambda point: (point[0] - start) // width):
        stretch = list(group)
        finite = [point for point in stretch if math.isfinite(point[1])] or stretch[:1]
        for point in (min(finite, key=_value), max(finite, key=_value)):
            kept[point[0]] = point
    return [kept[step] for step in sorted(kept)]


def _value(point: Point) -> float:
    return point[1]
