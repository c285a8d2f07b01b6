"""Sorts the rows of a table into series, whichever kind of file holds them."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cuda_farm.report.metric_names import REPEATS, goal_of, is_a_loss, is_a_statistic
from cuda_farm.report.sources.cells import Cell
from cuda_farm.report.sources.empty_cells import EmptyCells
from cuda_farm.report.sources.source import COUNTED, GrowingFile, Place, ReadAgain, Reports

# In the order of preference.
STEP_NAMES = (
    *("global_step", "step", "_step", "steps", "total_timesteps", "timesteps", "timestep"),
    *("iteration", "iter", "update", "epoch", "episode", "epochs", "round", "batch", "batch_idx"),
)
_ONLY_BESIDE_OTHERS = ("epochs", "round", "batch", "batch_idx")  # data has such columns too
# Columns that say which series a row belongs to.
_LABELS = {"phase", "split", "mode", "stage", "subset", "set", "dataset"}
_REPEAT = re.compile(
    rf"(?:k_?|cv_|outer_|random_)?({'|'.join(REPEATS)}|run(?!_?id$))"
    r"(?:[ _]?(?:idx?|index|num\w*|no))?"
)
_NAMES = ("metric", "tag", "name", "key")
_SAMPLE = re.compile(r"((sample|example|image|img|file|case|patient|item)_?)+(id|idx|name|path)?")
_SAMPLE_IDS = {"id", "path", "idx"}
MAX_LABELS = 30
_OF_TOTAL = re.compile(r"(\d+) ?/ ?\d+")


@dataclass
class Layout:
    """What only later rows showed."""

    no_axes: set[str] = field(default_factory=set)  # such as an episode's number of `steps`
    labels: set[str] = field(default_factory=set)  # other columns that tell a step's rows apart
    sparse: set[str] = field(default_factory=set)  # columns whose empty cells aren't NaN
    has_labels: bool = True
    has_steps: bool = False
    is_per_sample: bool = False


class Table(GrowingFile):
    """`objective` is a metric whose empty cells matter, beside the well-known ones."""

    objective = ""

    def __init__(self, name: str, layout: Layout | None = None) -> None:
        super().__init__(name)
        self._layout, self._rows = layout or Layout(), 0
        self._stem = name.rpartition("/")[2].partition(".")[0]
        self._shapes: dict[tuple[str, ...], _Shape] = {}
        self._before: Mapping[str, Cell] = {}
        self._at: tuple[str, float] | None = None  # the latest row's axis and step
        self._latest: dict[str, float] = {}  # of each column of steps
        self._stalled: set[str] = set()  # those that haven't risen with each row
        self._empty_cells: dict[str, EmptyCells] = {}  # by label
        self._empty_losses: list[str] = []  # while no loss has had a number

    def afresh(self) -> Self:
        return type(self)(self.name, self._layout)

    def read(self, path: Path, reports: Reports, *, end: int, is_whole: bool) -> None:
        super().read(path, reports, end=end, is_whole=is_whole)
        if is_whole and self._empty_losses and not self.problem:
            self.problem = f"its {self._empty_losses[0]} is always empty, as pandas writes NaN"

    def _take_row(self, row: dict[str, Cell], reports: Reports) -> None:
        if "value" in row and (naming := next((n for n in _NAMES if type(row.get(n)) is str), "")):
            row[str(row.pop(naming))] = row.pop("value")  # a row for each metric
        if not (shape := self._shapes.get(columns := tuple(row))):
            shape = _Shape(columns, self._layout)
            self._shapes |= {columns: shape} if len(self._shapes) < 100 else {}
        numbers = {n: v for n in shape.values if type(v := row[n]) is float}
        axis, step, heading = self._position(row, shape)
        numbers.pop(axis, None)
        if not (numbers or axis or (self._rows and self._is_emptied(row))):
            return
        self._rows += 1
        if self._rows == 1:
            self._empty_losses = [n for n, cell in row.items() if cell is None and is_a_loss(n)]
        if self._empty_losses and any(map(is_a_loss, numbers)):
            self._empty_losses = []
        label = self._label(row, shape)
        if self._at == (axis, step) or not (shape.axes or self._rows == 1):
            self._learn_from_repeat(row, shape)
        if label not in self._empty_cells:
            self._admit(label, numbers)
        if self._layout.is_per_sample:
            names = (cell for name in shape.samples if isinstance(cell := row[name], str))
            heading = heading or next(filter(is_a_statistic, names), "")
        elif axis or not self._layout.has_steps:
            empty = self._empty_cells[label].nan_among(row, numbers, objective=self.objective)
            numbers |= dict.fromkeys(empty, math.nan)
        self._before, self._at = row, (axis, step) if axis else self._at
        place, step = self._place(label)
        if heading:  # such as a last row of means
            numbers = {f"{heading}/{name}": value for name, value in numbers.items()}
        elif place.is_per_sample or (self._layout.has_steps and not self._at):
            numbers = {name: value for name, value in numbers.items() if self._matters(name)}
        report = reports(place)
        for name, value in numbers.items():
            report(name, step, value, 0)

    def _is_emptied(self, row: Mapping[str, Cell]) -> bool:
        """With no column of steps, a row of NaN may have nothing else."""
        is_empty = any(cell is None and self._matters(name) for name, cell in row.items())
        return is_empty and not self._layout.has_steps

    def _position(self, row: Mapping[str, Cell], shape: "_Shape") -> tuple[str, float, str]:
        """The row's axis and step, or else the text that stands in its place."""
        steps = {n: step for n in shape.axes if math.isfinite(step := _step_of(row[n]))}
        for name, step in steps.items():
            if step <= self._latest.get(name, -math.inf):
                self._stalled.add(name)
            self._latest[name] = step
        if not (axis := next(iter(steps), "")):
            return "", 0, next((v for n in shape.axes if isinstance(v := row[n], str)), "")
        if axis in self._stalled and any(n not in self._stalled for n in steps):
            self._layout.no_axes.add(axis)
            raise ReadAgain
        if not self._layout.has_steps:
            self._layout.has_steps = True
            if self._rows:
                raise ReadAgain
        return axis, steps[axis], ""

    def _place(self, label: str) -> tuple[Place, float]:
        if self._layout.is_per_sample:
            axis, step = self._at or (COUNTED, 1)
            return Place(_title(axis), f"{self._stem} {label}".strip(), True, True), step
        if self._at:
            return Place(_title(self._at[0]), label), self._at[1]
        return (
            (Place(label=label), 0)
            if self._layout.has_steps
            else (Place(COUNTED, label), self._rows)
        )

    def _label(self, row: Mapping[str, Cell], shape: "_Shape") -> str:
        if not shape.labels:
            return ""
        cells = ((word, row[name]) for name, word in shape.labels.items() if row[name] is not None)
        return " ".join(
            v if isinstance(v, str) and not _OF_TOTAL.fullmatch(v) else f"{word}_{_step_of(v):.10g}"
            for word, v in cells
        )

    def _admit(self, label: str, numbers: Iterable[str]) -> None:
        layout = self._layout
        if len(self._empty_cells) == MAX_LABELS:  # such as a seed for each episode
            layout.is_per_sample |= bool(layout.labels)
            layout.has_labels = False
            raise ReadAgain
        self._empty_cells[label] = EmptyCells([*filter(self._matters, numbers)], layout.sparse)

    def _learn_from_repeat(self, row: Mapping[str, Cell], shape: "_Shape") -> None:
        """Two rows of one step, with the same metrics, are of different samples or series."""
        layout, before = self._layout, self._before
        changed = {name for name, cell in row.items() if cell != before.get(name)}
        has_both = any(type(row[n]) is type(before.get(n)) is float for n in changed)
        if layout.is_per_sample or not has_both or changed.intersection(shape.labels):
            return
        texts = [n for n in shape.values if n in changed and _is_a_word(row[n])]
        if changed.intersection(shape.samples):
            layout.is_per_sample = True
            raise ReadAgain
        if texts and layout.has_labels:
            layout.labels.add(texts[0])
            raise ReadAgain

    def _note_unread(self, row: Mapping[str, Cell]) -> None:
        for name, cell in row.items():
            if type(cell) is str and not self.problem and self._matters(name):
                self.problem = f"its {name} holds {cell[:40]!r}, which is no number"

    def _matters(self, name: str) -> bool:
        return name == self.objective or bool(goal_of(name))


class _Shape:
    """The roles of some columns."""

    def __init__(self, columns: tuple[str, ...], layout: Layout) -> None:
        self.axes = [name for name in step_names_among(columns) if name not in layout.no_axes]
        self.labels = {
            name: repeat[1] if repeat else name.lower()
            for name in (columns if layout.has_labels else ())
            if (repeat := _REPEAT.fullmatch(name.lower()))
            or name.lower() in _LABELS
            or name in layout.labels
        }
        self.values = [name for name in columns if name and name not in self.labels]
        self.samples = [
            n for n in columns if n.lower() in _SAMPLE_IDS or _SAMPLE.fullmatch(n.lower())
        ]


def step_names_among(names: Iterable[str]) -> list[str]:
    """The likeliest first."""
    ranks = {
        name: (STEP_NAMES.index(ending), "/" in name)
        for name in names
        if (ending := _title(name)) in STEP_NAMES
    }
    found = sorted(ranks, key=ranks.__getitem__)
    return [] if all(_title(name) in _ONLY_BESIDE_OTHERS for name in found) else found


def _title(column: str) -> str:
    return column.rpartition("/")[2].lower().replace(" ", "_")


def _step_of(cell: Cell) -> float:
    if isinstance(cell, str):
        return float(found[1]) if (found := _OF_TOTAL.fullmatch(cell)) else math.nan
    return math.nan if cell is None else cell


def _is_a_word(cell: Cell) -> bool:
    """A time or a duration differs from row to row too."""
    return isinstance(cell, str) and cell[0].isalpha() and not re.search(r"\d:\d\d", cell)
