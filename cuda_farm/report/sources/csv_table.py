"""Tables as Lightning, Keras, Stable-Baselines3 and Ultralytics write them."""

import csv
import math
from contextlib import suppress
from typing import IO

from cuda_farm.report.sources.source import (
    NAMED_LIKE_METRICS,
    GrowingFile,
    Report,
    step_name_among,
)


class CsvTable(GrowingFile):
    """A header that gains columns is a rewritten file, or a second header further down."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._columns: list[str] = []
        self._step: str | None = None
        self._separator, self._rows = ",", 0

    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        return name.lower().endswith((".csv", ".tsv", ".log"))  # Keras's examples use the last

    def _read_on(self, file: IO[bytes], report: Report, *, end: int, is_whole: bool) -> None:
        for line in self._lines(file, end=end, is_whole=is_whole):
            if line.startswith("#"):  # settings, which some loggers write above the header
                continue
            may_be_header = not (self._step or self._rows)
            if may_be_header:
                self._separator = max(",;\t", key=line.count)
            try:
                cells = [
                    cell.strip() for cell in next(csv.reader([line], delimiter=self._separator))
                ]
            except csv.Error:
                continue
            is_first = not self._columns or (may_be_header and step_name_among(cells))
            if is_first or (self._step or self._columns[0]) in filter(None, cells):
                self._take_header(cells)
            else:
                self._take_row(cells, report)

    def _take_header(self, cells: list[str]) -> None:
        self._columns, self._step = cells, step_name_among(cells)
        name = self.name.rpartition("/")[2].lower()
        is_named_so = NAMED_LIKE_METRICS.search(name) and not name.endswith(".log")
        self.has_no_metrics = not (self._step or is_named_so)

    def _take_row(self, cells: list[str], report: Report) -> None:
        row = {}
        for name, cell in zip(self._columns, cells, strict=False):
            if name and cell:
                with suppress(ValueError):
                    # A spreadsheet that separates with semicolons writes decimal commas.
                    row[name] = float(cell.replace(",", ".") if self._separator == ";" else cell)
        self._rows += 1
        step = row.pop(self._step, math.nan) if self._step else self._rows
        for name, value in row.items() if math.isfinite(step) else ():
            report(name, step, value)
