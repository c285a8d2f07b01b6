"""Stores the series of a trial's earlier starts, which a logger may wipe from its files."""

from collections.abc import Collection
from dataclasses import astuple

from cuda_farm.core.curves import COLUMNS, Curve, Lap
from cuda_farm.core.records import LoggedBefore, StoredStretch
from cuda_farm.report.joined_series import Stretch
from cuda_farm.report.sources.source import Place

# A kind of source, by its title, and a file or a metric.
Key = tuple[str, str]


def stored_stretch(key: Key, stretch: Stretch) -> StoredStretch:
    curve = stretch.curve
    return StoredStretch(
        key=key,
        file=stretch.file,
        place=stretch.place,
        columns={name: list(getattr(curve, name)) for name in COLUMNS},
        lap=astuple(curve.lap),
        resumed_at=curve.resumed_at,
    )


def stretches_in(
    before: LoggedBefore, *, start: int, rungs: Collection[int]
) -> dict[Key, list[Stretch]]:
    found: dict[Key, list[Stretch]] = {}
    for stored in before["series"]:
        place, (first, *rest) = Place(*stored["place"]), stored["lap"]
        curve = Curve(rungs, axis=place.axis)
        for name, column in stored["columns"].items():
            getattr(curve, name).extend(column)
        curve.lap, curve.resumed_at = Lap((first[0], first[1]), *rest), stored["resumed_at"]
        kind, name = stored["key"]
        stretch = Stretch(file=stored["file"], place=place, start=start, curve=curve)
        found.setdefault((kind, name), []).append(stretch)
    return found
