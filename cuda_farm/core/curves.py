"""A metric's values by step, in bounded memory."""

import bisect
import copy
import itertools
import math
from array import array
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

# A longer curve is thinned to under half of this.
MAX_POINTS = 2000
# A noisy metric counts as the mean of the last quarter of its reports, and of this many at most.
MAX_AVERAGED = 100
COLUMNS = ("steps", "values", "counts", "times")

Point = tuple[float, float]


@dataclass(frozen=True)
class Lap:
    """The reports since a curve's steps last went back."""

    first: Point  # as it was logged
    shift: float = 0  # from the steps that were logged to those of the curve
    after: int = 0  # the number of reports before it
    usual: int = 0  # the length of the lap before it


class Curve:
    """Steps that go back, as with each epoch, are counted on from the last, so no point is lost.

    `counts` has the number of reports up to each point. Thinning keeps the points whose count is
    in `kept`, and the latest ones.
    """

    def __init__(self, kept: Collection[int] = (), *, axis: str = "step") -> None:
        self.steps, self.values, self.times = array("d"), array("d"), array("d")
        self.counts = array("q")
        self.axis, self.lap = axis, Lap((0, math.nan))
        self.resumed_at: list[float] = []
        self._kept, self._averaged = kept, 0

    def add(self, step: float, value: float, time: float = 0, reports: int = 1) -> None:
        steps, counts = self.steps, self.counts
        if not steps or step + self.lap.shift < steps[-1]:
            self._start_lap((step, value))
        counts.append(counts[-1] + reports if counts else reports)
        steps.append(step + self.lap.shift)
        self.values.append(value)
        self.times.append(time)
        if len(steps) > MAX_POINTS:
            self._thin()

    def add_sample(self, step: float, value: float, time: float = 0) -> None:
        """The samples of one step make one point, which is their mean."""
        if self.steps and step == self.last_step:
            self._averaged += 1
            self.values[-1] += (value - self.values[-1]) / self._averaged
        else:
            self._averaged = 1
            self.add(step, value, time)

    @property
    def last_step(self) -> float:
        """As it was logged."""
        return self.steps[-1] - self.lap.shift

    @property
    def reports(self) -> int:
        return self.counts[-1] if self.counts else 0

    def joined(self, later: "Curve", *, without_from: float = math.inf) -> "Curve":
        """`later` replaces the points of the last lap from that logged step on."""
        whole, shift = copy.copy(self), self.lap.shift
        end = bisect.bisect_left(self.steps, without_from + shift)
        for name in COLUMNS:
            setattr(whole, name, getattr(self, name)[:end])
        if not end or later.steps[0] + shift < whole.steps[-1]:
            whole._start_lap((later.steps[0], later.values[0]))
        shift, count = whole.lap.shift, whole.reports
        whole.resumed_at = [step for step in self.resumed_at if step < without_from + shift]
        whole.resumed_at += [step + shift for step in later.resumed_at]
        whole.steps.extend(step + shift for step in later.steps)
        whole.counts.extend(each + count for each in later.counts)
        whole.values += later.values
        whole.times += later.times
        if (lap := later.lap).after:
            whole.lap = replace(lap, shift=lap.shift + shift, after=lap.after + count)
        if len(whole.steps) > MAX_POINTS:
            whole._thin()
        return whole

    def value_of_report(self, count: int, *, is_noisy: bool = False) -> float:
        end = bisect.bisect_left(self.counts, count) + 1
        recent = self.values[max(0, end - (window_of(count) if is_noisy else 1)) : end]
        finite = [value for value in recent if math.isfinite(value)]
        return sum(finite) / len(finite) if math.isfinite(recent[-1]) else recent[-1]

    def points(self) -> list[Point]:
        return list(zip(self.steps, self.values, strict=True))

    def _start_lap(self, first: Point) -> None:
        steps, lap = self.steps, Lap(first)
        if steps:
            gap = steps[-1] - steps[max(0, bisect.bisect_left(steps, steps[-1]) - 1)] or 1
            lap = Lap(
                first, steps[-1] + gap - first[0], self.reports, self.reports - self.lap.after
            )
        self.lap = lap

    def _thin(self) -> None:
        counts, latest = self.counts, len(self.counts) - MAX_AVERAGED
        shares = _shares(counts[latest], MAX_POINTS // 5)
        places = _extremes(
            self.values.tolist(), (bisect.bisect_left(counts, each) for each in shares)
        )
        places.update(range(latest, len(counts)))
        places.update(bisect.bisect_left(counts, each) for each in self._kept if each < counts[-1])
        picked = itemgetter(*sorted(places))
        for name in COLUMNS:
            column = getattr(self, name)
            setattr(self, name, array(column.typecode, picked(column)))


def window_of(reports: int) -> int:
    return min(MAX_AVERAGED, -(-reports // 4))


def thinned(steps: Sequence[float], values: Sequence[float], at_most: int) -> list[Point]:
    """The ends, and the lowest and highest of each stretch, so no spike is lost."""
    if len(steps) <= at_most:
        return list(zip(steps, values, strict=True))
    places = _extremes(values, _shares(len(steps), at_most // 2 - 1))
    return [(steps[place], values[place]) for place in sorted(places)]


def _shares(total: int, parts: int) -> list[int]:
    return [total * part // parts for part in range(parts + 1)]


def _extremes(values: Sequence[float], edges: Iterable[int]) -> set[int]:
    places = {0, len(values) - 1}
    for start, end in itertools.pairwise(edges):
        stretch = finite = values[start:end]
        if not math.isfinite(sum(stretch)):
            finite = [value for value in stretch if math.isfinite(value)]
        if finite:
            places.add(start + stretch.index(min(finite)))
            places.add(start + stretch.index(max(finite)))
        elif stretch:
            places.add(start)
    return places
