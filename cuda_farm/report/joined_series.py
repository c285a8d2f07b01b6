"""Joins what was logged under one name, in several files and starts, into whole series."""

import copy
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cuda_farm.core.curves import Curve, Point
from cuda_farm.report.metric_names import REPEATS, SPLITS, words_of
from cuda_farm.report.sources.source import Place

# A folder `run_2` may be that of a restart, so only a table's column of that name counts.
_REPEAT = re.compile(rf"(?<![a-z])({'|'.join(REPEATS)}|(?<= )run)[-_= ]?(\d+)")
# Loggers tell their files apart by a number, a time or a random ID.
_SERIAL = re.compile(r"tfevents.*|(?<=run)-\d{8}_.*\.wandb|[a-z]*\d[a-z\d]*(_[\w.-]*(?=/events))?")


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """What one start of the program logged under a name, in one file."""

    file: str
    place: Place
    start: int
    curve: Curve
    is_appended: bool = False  # to what an earlier start had left in the file

    @cached_property
    def split(self) -> str:
        words = words_of(f"{self.file} {self.place.label}")
        return next((word for word in reversed(words) if word in SPLITS), "")

    @cached_property
    def repeat(self) -> str:
        found = _REPEAT.findall(f"{self.file} {self.place.label}".lower())
        return "_".join(dict.fromkeys(f"{word}_{number}" for word, number in found))

    @cached_property
    def family(self) -> str:
        return _SERIAL.sub("#", self.file.lower())


def continued(
    stretches: Sequence[Stretch], *, started_over: bool, counts_its_steps: bool
) -> list[Stretch]:
    """`stretches` are in the order of writing. `started_over` is said of the latest start."""
    series: list[Stretch] = []
    written = {(each.file, each.place, each.start) for each in stretches}
    for new in stretches:
        role = new.place, new.split, new.repeat
        # A file that goes on growing isn't continued in another.
        earlier = [
            (number, old)
            for number, old in reversed(list(enumerate(series)))
            if (old.place, old.split, old.repeat) == role
            and (
                old.file == new.file
                or old.start == new.start
                or (old.file, old.place, new.start) not in written
            )
        ]
        earlier.sort(key=lambda item: (item[1].file != new.file, item[1].family != new.family))
        for number, old in earlier:
            if curve := _joined(
                old,
                new,
                is_over=started_over,
                is_unfinished=_is_unfinished(
                    old, (each for each in stretches if each.start < new.start)
                ),
                counts_its_steps=counts_its_steps,
            ):
                series[number] = replace(new, curve=curve)
                break
        else:
            series.append(new)
    return series


def _is_unfinished(old: Stretch, earlier: Iterable[Stretch]) -> bool:
    """Whether its last lap is shorter than the one before, or than the first of another fold."""
    curve = old.curve
    if curve.lap.after or not old.repeat:
        return curve.reports - curve.lap.after < curve.lap.usual
    others = (each.curve for each in earlier if each.repeat and each.family == old.family)
    usual = max((each.lap.usual or each.reports for each in others), default=0)
    return curve.reports < usual or old.place.axis == "epoch"


def _joined(
    old: Stretch, new: Stretch, *, is_over: bool, is_unfinished: bool, counts_its_steps: bool
) -> Curve | None:
    before, later, is_alike = old.curve, new.curve, old.family == new.family
    step, lap = later.steps[0], before.lap
    if old.start == new.start:
        return before.joined(later) if is_alike and step > before.last_step else None
    if is_alike and is_over and step <= before.steps[0]:
        return _marked(later, [step])
    if is_alike and not new.is_appended and _is_same(_first(before), _first(later)):
        return _marked(later, [*before.resumed_at, before.steps[-1]])  # it was written again
    later = _marked(later, [step])
    if step > lap.first[0]:
        return before.joined(later, without_from=step)
    if not (
        old.file == new.file or (is_alike and (counts_its_steps or lap.after or is_unfinished))
    ):
        return None  # another training
    if is_unfinished or _is_same(lap.first, _first(later)):
        return before.joined(later, without_from=lap.first[0])
    return before.joined(later)


def _first(curve: Curve) -> Point:
    return curve.steps[0], curve.values[0]


def _is_same(one: Point, other: Point) -> bool:
    are_nan = math.isnan(one[1]) and math.isnan(other[1])
    return one[0] == other[0] and (are_nan or math.isclose(one[1], other[1], rel_tol=1e-6))


def _marked(curve: Curve, steps: Sequence[float]) -> Curve:
    marked = copy.copy(curve)
    marked.resumed_at = sorted({step for step in steps if step <= curve.steps[-1]})
    return marked
