"""Tables as Lightning, Keras, Stable-Baselines3, Ultralytics, pandas and people write them."""

import csv
import re
from collections.abc import Iterator
from typing import IO

from cuda_farm.report.sources.cells import Cell, cell_of, unwrapped
from cuda_farm.report.sources.rows import Layout, Table, step_names_among
from cuda_farm.report.sources.source import Reports

# A title, settings and empty rows may come before the header.
MAX_OPENING_LINES = 30


class CsvTable(Table):
    """A header that gains columns is a rewritten file, or a second header further down."""

    title = "table"

    def __init__(self, name: str, layout: Layout | None = None) -> None:
        super().__init__(name, layout)
        self._columns: list[str] = []
        self._separator, self._has_steps, self._opening_lines = ",", False, 0

    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        return name.lower().endswith((".csv", ".tsv", ".log"))  # Keras's examples use the last

    @property
    def _looks_like_metrics(self) -> bool:
        has_table = self._has_steps and (self._rows or not self.name.endswith(".log"))
        return bool(has_table) or super()._looks_like_metrics

    def _read_on(self, file: IO[bytes], reports: Reports, *, end: int, is_whole: bool) -> None:
        lines = self._lines(file, end=end, is_whole=is_whole)
        try:
            for texts in self._records(lines, is_whole=is_whole):
                has_commas = self._separator != ","
                cells = [cell_of(text, has_decimal_commas=has_commas) for text in texts]
                if self._rows:
                    self._take_later(texts, cells, reports)
                else:
                    self._take_opening(texts, cells, reports)
                if self.has_no_metrics:
                    return
        except csv.Error:
            self._give_up("a quotation mark is never closed")
        if is_whole and self._opening_lines > 1 and not (self._rows or self.has_no_metrics):
            self._give_up("it has no row of numbers under a header")

    def _records(self, lines: Iterator[tuple[str, int]], *, is_whole: bool) -> Iterator[list[str]]:
        """A quoted cell may hold line breaks, and its record waits until it is whole."""
        position: int | None = None

        def continued(first: str) -> Iterator[str]:
            nonlocal position
            yield first
            for line, after in lines:
                position = after
                yield line
            position = None

        for line, position in lines:
            if not self._rows and "\0" in line:
                self._has_steps = bool(step_names_among(re.findall(r"\w+", line.replace("\0", ""))))
                self._give_up("it isn't UTF-8 text. Write it with encoding='utf-8'")
                return
            texts = []
            if not line.startswith("#"):  # settings, which some loggers write above the header
                is_under_header = self._columns[1:] and self._separator in line
                if not (self._has_steps or self._rows or is_under_header):
                    self._separator = max(",;\t", key=line.count)
                texts = next(csv.reader(continued(unwrapped(line)), delimiter=self._separator), [])
            if position is None:
                if is_whole:
                    raise csv.Error
                return
            self.offset = position
            # Without a column of steps, pandas writes a row of NaN as empty cells alone.
            is_a_row = self._rows and len(texts) == len(self._columns) and not self._has_steps
            if is_a_row or any(map(str.strip, texts)):
                yield texts

    def _take_opening(self, texts: list[str], cells: list[Cell], reports: Reports) -> None:
        names = [text.strip() for text in texts]
        self._opening_lines += 1
        has_numbers = any(type(cell) is float for cell in cells)
        is_a_setting = has_numbers and sum(map(bool, names)) == 2
        if step_names_among(names) and not (is_a_setting or (has_numbers and self._has_steps)):
            self._columns, self._has_steps = names, True
        elif not (has_numbers or self._has_steps):
            self._columns = names
        elif self._has_steps or (self._looks_like_metrics and len(names) == len(self._columns)):
            self._take_later(texts, cells, reports)
        if not self._rows and self._opening_lines > MAX_OPENING_LINES:
            self._give_up("it has no row of numbers under a header")

    def _take_later(self, texts: list[str], cells: list[Cell], reports: Reports) -> None:
        if float not in map(type, cells):
            names = [text.strip() for text in texts]
            if step_names_among(names) or names[0] == self._columns[0] != "":
                self._columns = names
                return
        if any(texts[len(self._columns) :]) and not self.problem:
            self.problem = "a row has more cells than its header, and the last are left out"
        row = dict(zip(self._columns, cells, strict=False))
        self._note_unread(row)
        self._take_row(row, reports)
