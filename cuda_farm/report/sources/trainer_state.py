"""The history in Transformers' trainer_state.json, which each checkpoint holds whole."""

import json
from contextlib import suppress
from pathlib import Path
from typing import IO

from cuda_farm.report.sources.source import GrowingFile, Report, numbers_in

NAME = "trainer_state.json"
MAX_BYTES = 2**26


class TrainerState(GrowingFile):
    @staticmethod
    def may_hold_metrics(name: str) -> bool:
        return name.rpartition("/")[2] == NAME

    def was_rewritten(self, path: Path) -> bool:
        return True

    def _read_on(self, file: IO[bytes], report: Report, *, end: int, is_whole: bool) -> None:
        with suppress(ValueError, RecursionError, KeyError, TypeError, AttributeError):
            for entry in json.loads(file.read(MAX_BYTES))["log_history"]:
                numbers = dict(numbers_in(entry))
                step = numbers.pop("step")
                for name, value in numbers.items():
                    report(name, step, value)
