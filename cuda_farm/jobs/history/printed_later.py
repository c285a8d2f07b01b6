"""Reads metrics that a run only printed from its trials' logs, after the fact."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, cast

from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import Version
from cuda_farm.core.layout import LOG
from cuda_farm.core.records import BY_METRIC, StoredCurves, TrialSummary
from cuda_farm.report.curve_records import curves_record
from cuda_farm.report.metrics import MetricReader
from cuda_farm.report.trial_files import TrialFiles
from cuda_farm.spec.metric_patterns import named_pattern
from cuda_farm.store.run import READS_AT_ONCE


class WithPrinted:
    """A run's `TrialFiles`, whose curves gain those of `patterns`."""

    def __init__(self, files: TrialFiles, patterns: Mapping[str, str]) -> None:
        self._patterns = dict(named_pattern(f"{name}={text}") for name, text in patterns.items())
        self._files, self._found = files, dict[str, StoredCurves]()

    def added_to(self, rows: list[TrialSummary]) -> list[TrialSummary]:
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            rows = list(pool.map(self._with_metrics, rows))
        for name, pattern in self._patterns.items():
            if not any(name in each["curves"] for each in self._found.values()):
                slow = "".join(
                    n for each in self._found.values() for n in each.get("notes", ())[:1]
                )
                cause = "it is too slow" if slow else f"no line of {LOG} matches"
                raise FarmError(f"--metric {name}={pattern}: {cause}. Check the pattern.")
        return rows

    def curves(self, trial: str) -> StoredCurves | None:
        own, added = self._files.curves(trial), self._found[trial]
        return own | {"curves": own["curves"] | added["curves"]} if own else added

    def sizes(self, trial: str) -> dict[str, int]:
        return self._files.sizes(trial)

    def log(self, trial: str) -> AbstractContextManager[Path]:
        return self._files.log(trial)

    def _with_metrics(self, row: TrialSummary) -> TrialSummary:
        reader, row = MetricReader(self._patterns), row.copy()
        with self.log(row["name"]) as path:
            if path.is_file():
                reader.read({LOG: (path, Version.of(path.stat()))}, is_whole=True)
        found = self._found[row["name"]] = curves_record(reader.series(), {})
        found["notes"] = reader.notes
        old, new = (cast(dict[str, dict[str, Any]], each) for each in (row, found))
        for key in (key for key in BY_METRIC if key in old or key in new):
            kept = {n: v for n, v in old.get(key, {}).items() if n not in self._patterns}
            old[key] = kept | new.get(key, {})
        return row
