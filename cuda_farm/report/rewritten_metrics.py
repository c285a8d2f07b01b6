"""Makes a curve of one metric from a metrics.json that the program keeps rewriting."""

import time
from collections.abc import Collection
from pathlib import Path

from cuda_farm.core.curves import Curve
from cuda_farm.core.files import Version
from cuda_farm.core.records import StoredCurves
from cuda_farm.report.curve_records import points_of
from cuda_farm.report.metric_names import same_metric
from cuda_farm.report.metrics_json import read_stated
from cuda_farm.report.series_names import Series
from cuda_farm.report.sources.source import COUNTED


class Rewrites:
    """Each version of the file that is seen counts as one report."""

    def __init__(self, metric: str, rungs: Collection[int], earlier: StoredCurves | None) -> None:
        self._metric, self._name, self._curve = metric, "", Curve(rungs, axis=COUNTED)
        self._earlier = earlier["curves"] if earlier else {}
        self._version: Version | None = None

    def added_to(self, logged: dict[str, Series], file: Path | None) -> dict[str, Series]:
        """Adds it to the `logged` curves, unless the metric is one of those."""
        if same_metric(self._metric, logged):
            return logged
        if file and (version := Version.of(file.stat())) != self._version:
            stated, _ = read_stated(file)
            # A version that changed meanwhile is read at the next look.
            if (name := same_metric(self._metric, stated)) and Version.of(file.stat()) == version:
                self._version = version
                self._add(name, stated[name])
        return logged | ({self._name: Series(self._curve)} if len(self._curve.steps) > 1 else {})

    def _add(self, name: str, value: float) -> None:
        curve, is_first, self._name = self._curve, not self._name, name
        if is_first and name in self._earlier:
            before = points_of(self._earlier[name])
            # The restored file is a report of before the interruption.
            last = max((step for step, old in before if old == value), default=before[-1][0] + 1)
            for step, old in (*(point for point in before if point[0] < last), (last, value)):
                curve.add(step, old, reports=int(step) - curve.reports)
        else:
            curve.add(curve.reports + 1, value, time.time())
