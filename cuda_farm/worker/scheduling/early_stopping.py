"""Asynchronous successive halving (Li and others, 2020), which decides as Optuna's pruner does."""

import math
import threading
import time
from collections.abc import Mapping

from cuda_farm.core.console import counted, duration, say
from cuda_farm.core.errors import ServiceError
from cuda_farm.report.metric_names import same_metric
from cuda_farm.report.series_names import Series
from cuda_farm.spec.sweep_design import EarlyStop
from cuda_farm.store.rungs import Entry, Rungs

SILENT_SECONDS = 60
RETRY_SECONDS = 5
# One loss that isn't finite is common in mixed precision, and training often recovers from it.
REPORTS_OF_DIVERGENCE = 2
NAMES_LISTED = 12


class Pruner:
    """What the trials of one task share."""

    def __init__(
        self, plan: EarlyStop, rungs: Rungs, *, metric: str, goal: str, is_noisy: bool = False
    ) -> None:
        self.plan, self.rungs, self.metric, self.is_noisy = plan, rungs, metric, is_noisy
        self._sign = 1 if goal == "minimize" else -1
        self.most_reports = 0  # of any trial here
        self.whole_lengths: set[int] = set()  # the reports of those that ran to their end
        self.has_warned = self.has_judged = False

    def judge(self, key: str, rung: int, value: float) -> Entry:
        """A trial that was judged there before keeps its verdict. It may raise Unreachable."""
        self.rungs.refresh(rung)
        with self.rungs.lock:
            others = (entry.value for entry in self.rungs.at(rung).values())
            better = sum(self._sign * other < self._sign * value for other in others)
            places = max(1, int((len(self.rungs.at(rung)) + 1) / self.plan.reduction))
            self.rungs.enter(rung, key, Entry(value, goes_on=better < places))
            entry = self.rungs.at(rung)[key]
        self.rungs.send()
        self.has_judged = True
        return entry


class Referee:
    """Watches one trial's objective, and sets `must_stop` when the trial has fallen behind."""

    def __init__(self, pruner: Pruner, key: str, *, label: str) -> None:
        self.pruner, self._key, self._label = pruner, key, label
        self.must_stop, self.reason = threading.Event(), ""
        self._reached: dict[int, float] = {}
        self._passed: dict[int, float] = {}
        self._reports, self._has_diverged = 0, False
        self._stopped_at = math.inf
        self._names: list[str] = []
        self._started, self._retry_at = time.monotonic(), 0.0

    @property
    def rungs(self) -> list[tuple[int, float]]:
        """Those that it reached in time to compete, with its value at each."""
        values = sorted((self._reached | self._passed).items())
        return [(n, value) for n, value in values if n <= self._stopped_at and math.isfinite(value)]

    def observe(self, series: Mapping[str, Series]) -> None:
        self._names = list(series)
        if not (name := same_metric(self.pruner.metric, series)):
            return
        curve, rungs = series[name].curve, self.pruner.plan.rungs
        self._reports = curve.reports
        self._reached = {
            n: curve.value_of_report(n, is_noisy=self.pruner.is_noisy)
            for n in rungs
            if n <= self._reports
        }
        latest = curve.values[-REPORTS_OF_DIVERGENCE:]
        self._has_diverged = bool(self._reached) and not any(map(math.isfinite, latest))
        self.pruner.most_reports = max(self.pruner.most_reports, self._reports)

    def decide(self) -> None:
        """On what it last saw. While the store doesn't answer, the trial runs on."""
        if not self._reports and time.monotonic() > self._started + SILENT_SECONDS:
            self._warn(f"hasn't been reported after {duration(SILENT_SECONDS)}")
        if self.must_stop.is_set():
            return
        if self._has_diverged or not all(map(math.isfinite, self._reached.values())):
            self._stop(math.inf, f"{self.pruner.metric} stopped being finite")
        elif time.monotonic() >= self._retry_at:
            try:
                self._judge_new_rungs()
            except (ServiceError, OSError) as error:
                if not self._retry_at:
                    say(f"{self._label}It can't be compared with the others, and runs on: {error}")
                self._retry_at = time.monotonic() + RETRY_SECONDS

    def observe_end(self, series: Mapping[str, Series], *, has_succeeded: bool) -> None:
        """A trial that ended before it was judged still sets the pace for later ones."""
        seen_in_time = self._reports
        self.observe(series)
        if not has_succeeded:
            return
        self.pruner.whole_lengths.add(self._reports)
        self._stopped_at, first = math.inf, self.pruner.plan.rungs[0]
        for rung, value in self.rungs:
            self.pruner.rungs.enter(rung, self._key, Entry(value, goes_on=True))
        if self._reports < first:
            self._warn(f"was reported {counted(self._reports, 'time')}, and the grace is {first}")
        elif seen_in_time < first:
            self._warn("appeared only when the program ended. Flush its file after each report")

    def _judge_new_rungs(self) -> None:
        for rung, value in self._reached.items():
            if rung in self._passed:
                continue
            entry = self.pruner.judge(self._key, rung, value)
            if entry.goes_on:
                self._passed[rung] = entry.value
                continue
            # A trial at its last report is about to save its model, and stopping it saves nothing.
            if self.pruner.most_reports > rung and self._reports not in self.pruner.whole_lengths:
                reached = f"{self.pruner.metric} was {entry.value:.5g}"
                self._stop(rung, f"{reached} after {counted(rung, 'report')}, behind the others")
            return

    def _stop(self, rung: float, reason: str) -> None:
        self._stopped_at, self.reason = rung, reason
        self.must_stop.set()

    def _warn(self, what: str) -> None:
        pruner = self.pruner
        if not (pruner.has_warned or pruner.has_judged):
            pruner.has_warned = True
            others = ", ".join(self._names[:NAMES_LISTED])
            advice = f"The metrics so far are {others}." if others else ""
            advice = advice or "For a metric that is only printed, pass --metric NAME=REGEX."
            say(
                f"{self._label}Warning: no trial can be stopped early so far, as "
                f"{pruner.metric} {what}. {'' if self._reports else advice}".strip()
            )
