"""A history in one JSON document: Transformers' trainer_state.json, Keras's lists, or rows."""

import itertools
import json
import re
from pathlib import Path
from typing import IO, Any

from cuda_farm.report.metric_names import is_a_loss
from cuda_farm.report.sources.cells import cells_in
from cuda_farm.report.sources.rows import Table, step_names_among
from cuda_farm.report.sources.source import Reports, is_named_like_metrics

TRAINER_STATE = "trainer_state.json"
MAX_BYTES = 2**26


class JsonHistory(Table):
    title = "history"

    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        is_named_so = name.lower().endswith(".json") and is_named_like_metrics(name)
        return is_named_so or name.rpartition("/")[2] == TRAINER_STATE

    @staticmethod
    def known_as(name: str) -> str:
        """Each of Transformers' checkpoints repeats the whole history."""
        return re.sub(r"(tmp-)?checkpoint-\d+/(?=[^/]+$)", "", name)

    def was_rewritten(self, path: Path) -> bool:
        return True

    def _read_on(self, file: IO[bytes], reports: Reports, *, end: int, is_whole: bool) -> None:
        try:
            rows = rows_in(json.loads(file.read(MAX_BYTES)))
        except (ValueError, RecursionError):  # it is being written, or holds JSON lines
            self.problem = f"it is above {MAX_BYTES >> 20} MiB" if end > MAX_BYTES else ""
            return
        for row in rows:
            self._take_row(dict(cells_in(row)), reports)


def rows_in(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, dict) and isinstance(document.get("log_history"), list):
        document = document["log_history"]
    if isinstance(document, dict):
        columns = {name: each for name, each in document.items() if isinstance(each, list)}
        if not (step_names_among(columns) or any(map(is_a_loss, columns))):
            return []  # such as a score for each class
        rows = itertools.zip_longest(*columns.values(), fillvalue=())
        return [dict(zip(columns, row, strict=True)) for row in rows]
    return [row for row in document if isinstance(row, dict)] if isinstance(document, list) else []
