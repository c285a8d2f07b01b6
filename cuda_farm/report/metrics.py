"""Reads the metrics that a program logs, from every source, into series."""

import functools
import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from cuda_farm.core.curves import Curve
from cuda_farm.core.files import Version
from cuda_farm.core.layout import LOG, delivered_name
from cuda_farm.core.records import LoggedBefore
from cuda_farm.report.earlier_series import Key, stored_stretch, stretches_in
from cuda_farm.report.joined_series import Stretch, continued
from cuda_farm.report.metric_names import goal_of, same_metric
from cuda_farm.report.series_names import Series, named
from cuda_farm.report.sources import SOURCES
from cuda_farm.report.sources.json_history import JsonHistory
from cuda_farm.report.sources.printed import PrintedMetrics
from cuda_farm.report.sources.rows import Table
from cuda_farm.report.sources.source import (
    GrowingFile,
    Place,
    ReadAgain,
    Report,
    Reports,
    digest_of,
    is_named_like_metrics,
)
from cuda_farm.report.sources.wandb_history import WandbHistory

MAX_METRICS, MAX_SERIES, MAX_FILES = 200, 2000, 200
MAX_NOTES = 10
# Keras and others log one name in a folder for each of these.
_SPLITS = ("train", "training", "val", "valid", "validation", "eval", "test")
# The starts that a reader tells apart: all before the last one, that one, and the present one.
_EARLIER, _LAST, _PRESENT = range(3)

Files = Mapping[str, tuple[Path, Version]]


@dataclass
class _Followed:
    source: GrowingFile
    version: Version | None = None
    known: tuple[int, str] = (0, "")  # the length and digest of what earlier starts wrote
    is_appended: bool = False  # whether the file still starts with that
    curves: dict[tuple[str, Place], Curve] = field(default_factory=dict)


class MetricReader:
    """`objective` is kept, however many other metrics there are. So is each of `rungs`."""

    def __init__(
        self, patterns: Mapping[str, str], *, objective: str = "", rungs: Collection[int] = ()
    ) -> None:
        self._rungs, self._objective = rungs, objective
        self._printed = _Followed(PrintedMetrics(patterns))
        # The log is read again when the patterns change.
        self._log_key = (PrintedMetrics.title, repr(sorted(patterns.items())))
        self._files: dict[Key, _Followed] = {self._log_key: self._printed}
        self._earlier: dict[Key, list[Stretch]] = {}
        self._known: dict[Key, tuple[int, str]] = {}
        self._kept, self._limits_met = set(patterns), dict[str, None]()
        self.started_over = False  # whether the present start does all the work again

    @property
    def notes(self) -> list[str]:
        slow = [
            f"The pattern for {name} is too slow, so that metric isn't read. Make it simpler."
            for name in self._patterns.given_up
        ]
        unread = [
            f"{delivered_name(source.name)} {'is only partly' if each.curves else 'is not'} "
            f"read: {source.problem}."
            for each in self._files.values()
            if (source := each.source).problem
        ]
        return [*slow, *self._limits_met, *unread][:MAX_NOTES]

    @property
    def _patterns(self) -> PrintedMetrics:
        return cast(PrintedMetrics, self._printed.source)

    def resume(
        self,
        files: Files,
        before: LoggedBefore | None,
        *,
        uploaded: Mapping[str, int] | None = None,
    ) -> LoggedBefore:
        """Reads the restored `files`, before the program starts. The result is the next `before`.

        Only across this point can a step be a repeat.
        """
        if before:
            self._earlier = stretches_in(before, start=_EARLIER, rungs=self._rungs)
            self._known = {(kind, name): (size, text) for kind, name, size, text in before["read"]}
            self._printed.known = self._known.get(self._log_key, (0, ""))
        self.read(files, is_whole=False, uploaded=uploaded)
        is_over = bool(before and before["started_over"])
        self._earlier = dict(self._joined(_LAST, started_over=is_over))
        for key, each in self._files.items():
            each.curves, each.is_appended = {}, bool(each.source.offset)
            self._known[key] = each.known = each.source.offset, each.source.digest
        return LoggedBefore(
            series=[stored_stretch(key, s) for key, each in self._earlier.items() for s in each],
            read=[(*key, *known) for key, known in self._known.items() if known[0]],
            started_over=False,
        )

    def read_output(self, text: str) -> None:
        self._patterns.search(text, self._reports(self._printed.curves, "", time.time()))

    def read(
        self, files: Files, *, is_whole: bool, uploaded: Mapping[str, int] | None = None
    ) -> None:
        """`uploaded` has how much of a file came with the code, where the program added to it."""
        in_order = sorted(files, key=lambda name: (files[name][1].mtime_ns, _in_order(name)))
        wanted = [(self._log_key, LOG)] if LOG in files else []
        for kind in SOURCES:
            names = {kind.known_as(n): n for n in in_order if n != LOG and kind.may_hold_metrics(n)}
            for known_as in self._within_limit(list(names)):
                wanted.append((key := (kind.title, known_as), names[known_as]))
                if key not in self._files:
                    self._files[key] = _Followed(
                        kind(known_as), known=self._known.get(key, (0, ""))
                    )
        for key, name in wanted:
            with suppress(OSError):  # the program may remove it at any moment
                self._read_file(
                    self._files[key], *files[name], is_whole, (uploaded or {}).get(name, 0)
                )

    def series(self) -> dict[str, Series]:
        by_name: dict[str, dict[str, list[Stretch]]] = {}
        titles = [PrintedMetrics.title, *(kind.title for kind in SOURCES)]
        joined = self._joined(_PRESENT, started_over=self.started_over)
        for (title, name), each in sorted(joined, key=lambda item: titles.index(item[0][0])):
            by_name.setdefault(name, {})[title] = each
        return dict(item for name, kinds in by_name.items() for item in named(name, kinds).items())

    def finals(self) -> dict[str, float]:
        """W&B's summaries. What a later run of it logs replaces those of an earlier one."""
        found: dict[str, float] = {}
        for each in self._files.values():
            if isinstance(each.source, WandbHistory):
                later = {name for name, _ in each.curves}
                found = {n: v for n, v in found.items() if n not in later} | each.source.finals
        return found

    def _joined(self, start: int, *, started_over: bool) -> Iterator[tuple[Key, list[Stretch]]]:
        stretches = {key: list(each) for key, each in self._earlier.items()}
        for each in self._files.values():
            for (name, place), curve in each.curves.items():
                if not (each is self._printed and name in self._patterns.given_up):
                    stretch = Stretch(
                        file=each.source.name,
                        place=place,
                        start=start,
                        curve=curve,
                        is_appended=each.is_appended,
                    )
                    stretches.setdefault((each.source.title, name), []).append(stretch)
        for key, parts in stretches.items():
            counts = key[0] == WandbHistory.title  # whose steps start again with each file
            yield (
                key,
                continued(parts, started_over=started_over, counts_its_steps=counts)
                if parts[1:]
                else parts,
            )

    def _within_limit(self, names: list[str]) -> list[str]:
        """A program may write many tables of data."""
        if len(names) <= MAX_FILES:
            return names
        likely = sorted(names, key=is_named_like_metrics)
        if is_named_like_metrics(first := likely[-MAX_FILES - 1]) or "tfevents" in first:
            self._limits_met[f"Only the newest {MAX_FILES} files of metrics are read."] = None
        return likely[-MAX_FILES:]

    def _read_file(
        self, followed: _Followed, path: Path, version: Version, is_whole: bool, old_bytes: int
    ) -> None:
        source, curves, seen = followed.source, followed.curves, followed.version
        if isinstance(source, JsonHistory):
            # Once the last checkpoint is removed, an earlier and better one may be left.
            if seen and (version == seen or version.mtime_ns < seen.mtime_ns):
                return
        elif version == seen and not is_whole:
            return
        followed.version = version
        if source.was_rewritten(path):
            source, curves = type(source)(source.name), {}
        length, digest = followed.known
        is_appended = bool(length) and digest_of(path, length) == digest
        old_bytes = length if is_appended else old_bytes
        while not source.has_no_metrics:
            if isinstance(source, Table):
                source.objective = self._objective
            try:
                if source.offset < old_bytes:
                    source.read(path, lambda _: _ignore, end=old_bytes, is_whole=False)
                reports = self._reports(curves, source.name, version.mtime_ns / 1e9)
                source.read(path, reports, end=version.size, is_whole=is_whole)
                break
            except ReadAgain:
                source, curves = source.afresh(), {}
        if curves or not followed.curves:  # else it is in the middle of being rewritten
            followed.source, followed.curves, followed.is_appended = source, curves, is_appended

    def _reports(self, curves: dict[tuple[str, Place], Curve], file: str, now: float) -> Reports:
        """`now` is the time of the points that don't say theirs."""
        folder = Path(file).parent

        def curve_at(tag: str, place: Place) -> Curve | None:
            name = tag if place.label else _in_folder(tag, folder)
            if (name, place) not in curves and self._admits(name):
                curves[name, place] = Curve(self._rungs, axis=place.axis)
            return curves.get((name, place))

        @functools.cache
        def reports(place: Place) -> Report:
            curve_of = functools.lru_cache(50 * MAX_METRICS)(lambda tag: curve_at(tag, place))
            add = Curve.add_sample if place.is_per_sample else Curve.add

            def report(tag: str, step: float, value: float, at: float) -> None:
                if curve := curve_of(tag):
                    add(curve, step, value, at or now)

            return report

        return reports

    def _admits(self, name: str) -> bool:
        if same_metric(self._objective, [name]):
            self._kept.add(name)
        is_known = goal_of(name) and len(self._kept) < 2 * MAX_METRICS
        if not (name in self._kept or is_known or len(self._kept) < MAX_METRICS):
            limit = f"Only the first {MAX_METRICS} metrics and the well-known ones are kept."
        elif sum(len(each.curves) for each in self._files.values()) >= MAX_SERIES:
            limit = f"Only the first {MAX_SERIES:,} series are kept."
        else:
            self._kept.add(name)
            return True
        self._limits_met[limit] = None
        return False


def _ignore(*point: object) -> None:
    pass


def _in_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _in_folder(tag: str, folder: Path) -> str:
    """`add_scalars` writes the tag `loss` in `loss_val` or, in tensorboardX, `loss/val`."""
    rest = folder.name.removeprefix(f"{tag.replace('/', '_')}_")
    if rest != folder.name or f"/{folder.parent}".endswith(f"/{tag}"):
        return f"{tag}/{rest}"
    is_split = folder.name.lower() in _SPLITS and not tag.lower().startswith(_SPLITS)
    return f"{folder.name}/{tag}" if is_split else tag
