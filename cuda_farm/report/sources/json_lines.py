"""One JSON object a line."""

import json
from typing import IO

from cuda_farm.report.sources.cells import cells_in
from cuda_farm.report.sources.rows import Layout, Table, step_names_among
from cuda_farm.report.sources.source import Reports, is_named_like_metrics

# A file may open with its settings. After this many lines with no step, it is data.
MAX_OPENING_LINES = 100


class JsonLines(Table):
    title = "json"

    def __init__(self, name: str, layout: Layout | None = None) -> None:
        super().__init__(name, layout)
        self._lines_read, self._is_known = 0, is_named_like_metrics(name)

    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        """Many programs write them to a log.txt, and Detectron2 to a metrics.json."""
        is_log = name.lower().endswith((".txt", ".log", ".json")) and is_named_like_metrics(name)
        return is_log or name.lower().endswith((".jsonl", ".ndjson"))

    @property
    def _looks_like_metrics(self) -> bool:
        return self._is_known and self.name.lower().endswith((".jsonl", ".ndjson"))

    def _read_on(self, file: IO[bytes], reports: Reports, *, end: int, is_whole: bool) -> None:
        is_document = self.name.lower().endswith(".json") and not self.offset
        for line, after in self._lines(file, end=end, is_whole=is_whole):
            self.offset = after
            if not line.strip():
                continue
            if is_document and self.offset >= end - 2 and not self._lines_read:
                self.offset = 0  # one object alone is no log, so far
                return
            self._lines_read += 1
            try:
                row = dict(cells_in(json.loads(line)))
            except (ValueError, RecursionError, AttributeError):
                if self._lines_read == 1:
                    self._give_up("its first line isn't a JSON object. Write it with json.dumps")
                    return
                if self._looks_like_metrics and line.endswith("\n") and not self.problem:
                    self.problem = f"line {self._lines_read:,} isn't a JSON object"
                continue
            self._is_known = self._is_known or bool(step_names_among(row))
            if self._is_known:
                self._note_unread(row)
                self._take_row(row, reports)
            elif self._lines_read > MAX_OPENING_LINES:
                self.has_no_metrics = True
                return
