"""Tells the empty cell that pandas writes for NaN from that of a value which wasn't logged."""

import math
from collections.abc import Collection, Mapping

from cuda_farm.report.metric_names import NO_SPLIT, is_a_loss, split_of
from cuda_farm.report.sources.cells import Cell
from cuda_farm.report.sources.source import ReadAgain


class EmptyCells:
    """For the rows of one series. `watched` are columns that had a number in the first of them.

    A column that turns out to have values again is added to `sparse`.
    """

    def __init__(self, watched: Collection[str], sparse: set[str]) -> None:
        self._sparse, self._rows = sparse, 0
        self._full = set(watched) - sparse  # those that have had a number in each row
        self._ended: set[str] = set()  # those of them that have been empty since
        self._filled: set[str] = set()  # any column that has had a number

    def nan_among(
        self, row: Mapping[str, Cell], numbers: Mapping[str, float], *, objective: str
    ) -> set[str]:
        """`numbers` are those of the row."""
        if back := self._ended.intersection(numbers):
            self._sparse |= back
            raise ReadAgain
        self._rows += 1
        # Such as Lightning's first row of validation, which leaves the training's columns empty.
        is_of_a_new_kind = not self._filled.issuperset(numbers)
        self._filled.update(numbers)
        if not (lacking := self._full.difference(numbers)):
            return lacking
        if not is_of_a_new_kind and (self._rows > 2 or not numbers):
            empty = {name for name in lacking if row.get(name, "") is None}
            # A last evaluation has no training loss, and a diverged model no finite held-out one.
            if any(
                is_a_loss(n) and _is_held_out(n) and math.isfinite(v) for n, v in numbers.items()
            ):
                empty = {name for name in empty if name == objective or _is_held_out(name)}
            self._ended |= empty
        self._full -= lacking - self._ended
        return lacking & self._ended


def _is_held_out(name: str) -> bool:
    return split_of(name) > NO_SPLIT
