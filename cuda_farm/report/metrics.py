"""Reads the metrics that a program logs, from every source, into curves."""

import json
import math
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cuda_farm.core.curves import Curve
from cuda_farm.core.files import Version
from cuda_farm.core.layout import METRICS
from cuda_farm.report.objective import goal_of, same_metric
from cuda_farm.report.sources.csv_table import CsvTable
from cuda_farm.report.sources.json_lines import JsonLines
from cuda_farm.report.sources.printed import PrintedMetrics
from cuda_farm.report.sources.source import GrowingFile, Report
from cuda_farm.report.sources.tensorboard_events import TensorBoardEvents
from cuda_farm.report.sources.trainer_state import TrainerState
from cuda_farm.report.sources.wandb_history import WandbHistory

MAX_BYTES = 2**20  # of metrics.json
MAX_METRICS = 200
MAX_FILES = 200
# Where two of them have a metric up to the same step, the earlier wins.
SOURCES: tuple[type[GrowingFile], ...] = (
    TrainerState,
    CsvTable,
    JsonLines,
    TensorBoardEvents,
    WandbHistory,
)
# Keras and others log one name in a folder for each of these.
_SPLITS = ("train", "training", "val", "valid", "validation", "eval", "test")


@dataclass
class _Followed:
    source: GrowingFile
    version: Version | None = None
    curves: dict[str, Curve] = field(default_factory=dict)


class MetricReader:
    """`objective` is kept, however many other metrics there are. So is each of `rungs`."""

    def __init__(
        self, patterns: Mapping[str, str], *, objective: str = "", rungs: Container[int] = ()
    ) -> None:
        self._rungs = rungs
        self._printed, self._objective = PrintedMetrics(patterns), objective
        self._printed_curves: dict[str, Curve] = {}
        self._files: dict[tuple[str, type[GrowingFile]], _Followed] = {}
        self._kept = set(patterns)
        self._has_dropped = False
        # The first step that each metric has had since this was last cleared.
        self.first_steps: dict[str, float] = {}

    @property
    def notes(self) -> list[str]:
        notes = [
            f"The pattern for {name} is too slow, so that metric isn't read. Make it simpler."
            for name in self._printed.given_up
        ]
        dropped = f"Only the first {MAX_METRICS} metrics and the well-known ones are kept."
        return [*notes, dropped] if self._has_dropped else notes

    def read_output(self, text: str) -> None:
        self._printed.read(text, self._reporter(self._printed_curves, ""))

    def read(
        self,
        files: Mapping[str, tuple[Path, Version]],
        *,
        is_whole: bool,
        uploaded: Mapping[str, int] | None = None,
    ) -> None:
        """`uploaded` has how much of a file came with the code, where the program added to it."""
        newest_first = sorted(files, key=lambda name: -files[name][1].mtime_ns)
        for kind in SOURCES:
            names = [name for name in newest_first if kind.may_hold_metrics(name)]
            for name in names[: 1 if kind is TrainerState else MAX_FILES]:
                # Each of Transformers' checkpoints repeats the whole history.
                key = ("" if kind is TrainerState else name, kind)
                followed = self._files.setdefault(key, _Followed(kind(name)))
                with suppress(OSError):  # the program may remove it at any moment
                    self._read_file(followed, *files[name], is_whole, (uploaded or {}).get(name, 0))

    def curves(self) -> dict[str, Curve]:
        """Of files of one kind, each later one continues the earlier ones."""
        by_kind: dict[type[GrowingFile], dict[str, list[Curve]]] = {kind: {} for kind in SOURCES}
        in_order = sorted(
            self._files.values(), key=lambda f: f.version.mtime_ns if f.version else 0
        )
        for followed in in_order:
            for name, curve in followed.curves.items():
                by_kind[type(followed.source)].setdefault(name, []).append(curve)
        found: dict[str, Curve] = {}
        for name, parts in (item for each in by_kind.values() for item in each.items()):
            curve = parts[0].joined(parts[1:])
            if name not in found or curve.steps[-1] > found[name].steps[-1]:
                found[name] = curve
        printed = {n: c for n, c in self._printed_curves.items() if n not in self._printed.given_up}
        return printed | {name: curve for name, curve in found.items() if name not in printed}

    def _read_file(
        self, followed: _Followed, path: Path, version: Version, is_whole: bool, old_bytes: int
    ) -> None:
        source, curves = followed.source, followed.curves
        if version == followed.version and not (is_whole and 0 < source.offset < version.size):
            return
        followed.version = version
        if source.was_rewritten(path):
            source, curves = type(source)(source.name), {}
        if source.offset < old_bytes:
            source.read(path, lambda *_: None, end=old_bytes, is_whole=False)
        if not source.has_no_metrics:
            report = self._reporter(curves, source.name)
            source.read(path, report, end=version.size, is_whole=is_whole)
        if curves or not followed.curves:  # else it is in the middle of being rewritten
            followed.source, followed.curves = source, curves

    def _reporter(self, curves: dict[str, Curve], file: str) -> Report:
        folder, names = Path(file).parent, dict[str, str]()

        def report(tag: str, step: float, value: float) -> None:
            if (name := names.get(tag)) is None:
                name = self._admitted(_in_folder(tag, folder))
                names.update({tag: name} if len(names) < 50 * MAX_METRICS else {})
            if name:
                (curves.get(name) or curves.setdefault(name, Curve(self._rungs))).add(step, value)
                self.first_steps.setdefault(name, step)

        return report

    def _admitted(self, name: str) -> str:
        """Empty for a metric that isn't kept."""
        if name not in self._kept:
            is_known = goal_of(name) and len(self._kept) < 2 * MAX_METRICS
            has_room = len(self._kept) < MAX_METRICS
            if not (has_room or is_known or same_metric(self._objective, [name])):
                self._has_dropped = True
                return ""
            self._kept.add(name)
        return name


def _in_folder(tag: str, folder: Path) -> str:
    """`add_scalars` writes the tag `loss` in `loss_val` or, in tensorboardX, `loss/val`."""
    rest = folder.name.removeprefix(f"{tag.replace('/', '_')}_")
    if rest != folder.name or f"/{folder.parent}".endswith(f"/{tag}"):
        return f"{tag}/{rest}"
    is_split = folder.name.lower() in _SPLITS and not tag.lower().startswith(_SPLITS)
    return f"{folder.name}/{tag}" if is_split else tag


def read_stated(path: Path) -> tuple[dict[str, float], str]:
    """The numbers of a metrics.json, NaN included, and a note on anything that was left out."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError:
        return {}, ""
    if content.count(b'}\n{"') + content.count(b'}\r\n{"'):  # it is JSON lines
        return {}, ""
    if len(content) > MAX_BYTES:
        return {}, f"{METRICS} is above {MAX_BYTES >> 20} MiB, and isn't read."
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        return {}, f"{METRICS} isn't valid JSON ({error}), and isn't read."
    if not isinstance(found, dict):
        return {}, f'{METRICS} isn\'t read: it must map names to numbers, as in {{"loss": 0.1}}.'
    usable = [(name, value) for name, value in found.items() if _is_number(value)]
    metrics = dict(usable[:MAX_METRICS])
    if others := [name for name in found if name not in metrics]:
        left_out = ", ".join(others[:10])
        return metrics, f"{METRICS} may hold {MAX_METRICS} numbers. Left out: {left_out}."
    return metrics, ""


def read_metrics(folder: Path) -> tuple[dict[str, float], str]:
    """Only the finite numbers of its metrics.json."""
    metrics, note = read_stated(folder / METRICS)
    return {name: value for name, value in metrics.items() if math.isfinite(value)}, note


def _is_number(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1e300)
