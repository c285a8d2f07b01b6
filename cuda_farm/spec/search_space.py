"""The values that one name of a sweep may take.

Each kind turns a place between 0 and 1 into a value, so a random search and an adaptive one
differ only in how they choose places. Stored sweeps depend on the exact digits.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

_EDGE = 1e-9


@dataclass(frozen=True)
class Choice:
    values: Sequence[Any]
    weights: Sequence[float] = ()

    def at(self, place: float) -> Any:
        ends = list(itertools.accumulate(self.weights))
        count = len(self.values)
        index = bisect.bisect(ends, place * ends[-1]) if ends else int(place * count)
        return self.values[min(index, count - 1)]


@dataclass(frozen=True)
class WholeRange:
    low: float
    high: float

    def at(self, place: float) -> str:
        return str(min(int(self.low) + int(place * (self.high - self.low + 1)), int(self.high)))


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_log: bool = False
    step: float = 0  # the value is rounded to a multiple of this
    is_float: bool = False  # also where it is whole

    def at(self, place: float) -> str:
        low, high = self.low, self.high
        value = low * (high / low) ** place if self.is_log else low + place * (high - low)
        return number_text(value, self.step, is_float=self.is_float)


@dataclass(frozen=True)
class Normal:
    mean: float
    deviation: float
    is_log: bool = False
    step: float = 0
    is_float: bool = False

    def at(self, place: float) -> str:
        value = NormalDist(self.mean, self.deviation).inv_cdf(min(max(place, _EDGE), 1 - _EDGE))
        return number_text(
            math.exp(value) if self.is_log else value, self.step, is_float=self.is_float
        )


Dimension = Choice | WholeRange | Range | Normal


def number_text(value: float, step: float = 0, *, is_float: bool = False) -> str:
    text = f"{value:.6g}"
    if step:
        multiple = round(value / step) * step
        text = str(int(multiple)) if float(step).is_integer() else f"{multiple:.12g}"
    return f"{text}.0" if is_float and text.lstrip("-").isdecimal() else text
