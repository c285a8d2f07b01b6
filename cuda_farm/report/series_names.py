"""Names the series that were logged under one name, so that each is told apart."""

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cuda_farm.core.curves import Curve
from cuda_farm.report.joined_series import Stretch
from cuda_farm.report.metric_names import NO_SPLIT, SPLITS, is_a_statistic, is_of_all, split_of

# Words of a path that are the same in another trial, as a time or an ID isn't.
_PLAIN = re.compile(r"[^\W\d_]+\d{0,2}|\d{1,2}")
MAX_LABEL_WORDS = 3


@dataclass(frozen=True)
class Series:
    """One that has `parts` stands for those series, and its curve is theirs end to end."""

    curve: Curve
    parts: Sequence[str] = ()
    counted: Sequence[str] = ()  # the parts whose mean is its value


def named(name: str, by_kind: Mapping[str, Sequence[Stretch]]) -> dict[str, Series]:
    """`by_kind` has each kind of file's series, under its title. The first kinds are preferred."""
    everything = [(title, each) for title, series in by_kind.items() for each in series]
    if len(everything) == 1:
        return {name: Series(everything[0][1].curve)}
    has_main = not all(each.place.is_aside for _, each in everything)
    found: dict[str, Series] = {}
    for title, series in by_kind.items():
        main = [each for each in series if not (has_main and each.place.is_aside)]
        for own, each in _of_one_kind(name, main):
            other = found.setdefault(own, each)
            if other is not each and not _is_a_copy(each.curve, other.curve):
                found[f"{title}/{own}"] = each
            elif each.curve.reports > other.curve.reports:  # the other was flushed earlier
                found[own] = each
        for aside in (each for each in series if has_main and each.place.is_aside):
            found[f"{_joined_words(aside.place.label)}/{name}"] = Series(aside.curve)
    return found


def _is_a_copy(one: Curve, other: Curve) -> bool:
    """Programs often give the same values to two loggers, of which one rounds them."""
    first, second = one.values[0], other.values[0]
    return math.isclose(first, second, rel_tol=1e-3, abs_tol=1e-4) or math.isnan(first + second)


def _of_one_kind(name: str, series: Sequence[Stretch]) -> Iterator[tuple[str, Series]]:
    by_split: dict[str, list[Stretch]] = {}
    for each in series:
        by_split.setdefault(each.split if split_of(name) == NO_SPLIT else "", []).append(each)
    for split, members in by_split.items():
        whole = f"{split}/{name}" if split and len(by_split) > 1 else name
        if len(members) == 1:
            yield whole, Series(members[0].curve)
            continue
        parts = [f"{label}/{whole}" for label in _labels(members)]
        curves, counted = [each.curve for each in members], [parts[n] for n in _counted(members)]
        yield whole, Series(functools.reduce(Curve.joined, curves), parts, counted)
        yield from zip(parts, map(Series, curves), strict=True)


def _counted(members: Sequence[Stretch]) -> list[int]:
    """The last of each fold, or else a table's own mean, or else the last."""
    longest = {each.repeat: each.curve for each in sorted(members, key=lambda m: m.curve.reports)}
    latest = {
        each.repeat: number
        for number, each in enumerate(members)
        if not (is_a_statistic(each.place.label) or _is_excerpt(each.curve, longest[each.repeat]))
    }
    # Ranks that don't count from 0 are those of a matrix, as in LoRA.
    if len(latest) > 1 and not re.fullmatch("|rank_[1-9].*", min(latest)):
        return list(latest.values())
    of_all = [number for number, each in enumerate(members) if is_of_all(each.place.label)]
    return of_all[-1:] or [max(latest.values(), default=len(members) - 1)]


def _is_excerpt(curve: Curve, of: Curve) -> bool:
    """Such as a list of the best checkpoints."""
    if curve.reports >= of.reports or curve.steps[0] not in of.steps:
        return False
    starts_alike = of.values[of.steps.index(curve.steps[0])] == curve.values[0]
    return starts_alike and {*curve.values} <= {*of.values}


def _labels(members: Sequence[Stretch]) -> list[str]:
    paths = [re.findall(r"[^\W_]+", each.file.rpartition(".")[0]) for each in members]
    by_row = [_joined_words(each.place.label) for each in members]
    by_file = [_own_words(path, paths) for path in paths]
    for labels in (
        [each.repeat for each in members],
        by_row,
        by_file,
        ["_".join(both).strip("_") for both in zip(by_file, by_row, strict=True)],
        [f"by_{each.place.axis}" for each in members],
    ):
        if len(set(labels) - {""}) == len(members):
            return labels
    return [f"training_{number}" for number in range(1, len(members) + 1)]


def _joined_words(label: str) -> str:
    words = label.split()
    return "_".join([word for word in words if word.lower() not in SPLITS] or words)[:60]


def _own_words(path: Sequence[str], paths: Sequence[Sequence[str]]) -> str:
    """Those that not every path has. A number keeps the word before it."""
    own = [n for n, word in enumerate(path) if not all(word in each for each in paths)]
    own = own or [n for n, word in enumerate(path) if any(e[n : n + 1] != [word] for e in paths)]
    places = sorted({*own, *(n - 1 for n in own if n and path[n].isdecimal())})
    words = [path[n] for n in places]
    is_plain = all(map(_PLAIN.fullmatch, words)) and len(words) <= MAX_LABEL_WORDS
    return "_".join(words) if is_plain else ""
