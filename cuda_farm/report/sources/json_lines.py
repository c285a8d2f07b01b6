"""One JSON object a line."""

import json
import math
from typing import IO

from cuda_farm.report.sources.source import (
    NAMED_LIKE_METRICS,
    GrowingFile,
    Report,
    numbers_in,
    step_name_among,
)

# A file may open with its settings. After this many lines with no step, it is data.
MAX_OPENING_LINES = 100


class JsonLines(GrowingFile):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._records, self._has_steps = 0, False
        self._is_named_so = bool(NAMED_LIKE_METRICS.search(name.rpartition("/")[2]))

    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        """Many programs write them to a log.txt, and Detectron2 to a metrics.json."""
        is_log = name.lower().endswith((".txt", ".log", ".json"))
        is_named_so = bool(NAMED_LIKE_METRICS.search(name.rpartition("/")[2]))
        return name.lower().endswith((".jsonl", ".ndjson")) or (is_log and is_named_so)

    def _read_on(self, file: IO[bytes], report: Report, *, end: int, is_whole: bool) -> None:
        for line in self._lines(file, end=end, is_whole=is_whole):
            try:
                numbers = dict(numbers_in(json.loads(line)))
            except (ValueError, RecursionError, AttributeError):
                self.has_no_metrics = not self._records
                continue
            self._records += 1
            step_name = step_name_among(numbers)
            if not step_name and (self._has_steps or not self._is_named_so):
                self.has_no_metrics = self._records > MAX_OPENING_LINES and not self._has_steps
                continue
            self._has_steps |= bool(step_name)
            step = numbers.pop(step_name) if step_name else self._records
            for name, value in numbers.items() if math.isfinite(step) else ():
                report(name, step, value)
