"""A run's settings, trials and metrics so far, from its output folder or its store."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from cuda_farm.core.errors import FarmError, nearest, suggestion
from cuda_farm.core.layout import STEPS
from cuda_farm.core.records import (
    CutShort,
    Objective,
    StepSummary,
    Summary,
    TrialSummary,
    load_summary,
)
from cuda_farm.core.secrets.secret_values import masked
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.history.delivery import OpenStore, bare_plan, from_store
from cuda_farm.jobs.history.exports import write_csv, write_text
from cuda_farm.jobs.history.printed_later import WithPrinted
from cuda_farm.jobs.history.references import job_in
from cuda_farm.jobs.status import Status, how_it_ended, told_by_summary
from cuda_farm.report.collection import Collected, read_task_records
from cuda_farm.report.curve_records import points_of
from cuda_farm.report.details import details_by_trial
from cuda_farm.report.metric_names import same_metric
from cuda_farm.report.objective import in_order_of_interest, metrics_seen, ranked
from cuda_farm.report.page import render_report
from cuda_farm.report.steps.page import render_steps
from cuda_farm.report.steps.stored import StoredSteps
from cuda_farm.report.trial_files import InFolder, TrialFiles
from cuda_farm.report.wording import given_to, parameters_of, ranking_text, status_text

_JSON_KEYS = ("reason", "metrics", "best", "objective", "trials")


@dataclass(frozen=True, kw_only=True)
class Overview:
    id: str
    name: str
    status: Status
    output: Path | None
    # None for a job that hasn't started, or that isn't on the worker runtime.
    summary: Summary | None = field(default=None, repr=False)
    files: TrialFiles | None = field(default=None, repr=False)
    is_in_folder: bool = field(default=False, repr=False)  # or else in its store
    is_removed: bool = field(default=False, repr=False)
    early_failure: str = field(default="", repr=False)  # the reason of one that has no summary

    @classmethod
    def of_folder(cls, folder: Path, *, id: str = "", status: Status = "succeeded") -> Self | None:
        """None unless it holds a summary. `status` is the service's, where that is known."""
        if not (summary := load_summary(folder)):
            return None
        return cls(
            id=id or summary["job_id"] or str(folder),
            name=summary["name"],
            status=told_by_summary(status, summary),
            output=folder,
            summary=summary,
            files=InFolder(folder, is_old="settings" not in summary),
            is_in_folder=True,
        )

    @property
    def reason(self) -> str:
        return self.summary["reason"] if self.summary else self.early_failure

    @property
    def trials(self) -> list[TrialSummary]:
        """The best first."""
        return self.summary["trials"] if self.summary else []

    @property
    def steps(self) -> list[StepSummary]:
        """Of a pipeline, whose trials are named STEP/TRIAL."""
        return self.summary.get("steps", []) if self.summary else []

    def step(self, name: str) -> "Overview":
        """One step of a pipeline, as a run of its own."""
        row = step_named(name, self.steps)
        folder = self.output and self.output / STEPS / name
        status = "pending" if row["status"] == "skipped" else row["status"]
        bare = Overview(id=self.id, name=f"{self.name}, step {name}", status=status, output=folder)
        if isinstance(store := self.files, StoredSteps):
            begun = from_store(lambda: store.begun(how_it_ended(self.status), only=[name]))
            if name in begun:
                return replace(bare, summary=begun[name].summary, files=store.steps.get(name))
        elif folder and (found := Overview.of_folder(folder, id=self.id)):
            return found
        raise FarmError(f"The step {name} hasn't run. {row['reason']}")

    def as_one_run(self, step: str | None) -> "Overview":
        if not self.steps:
            return self
        measured = [row["name"] for row in self.steps if row["metrics"]]
        return replace(
            self.step(step or [self.steps[0]["name"], *measured][-1]), output=self.output
        )

    @property
    def best(self) -> str | None:
        return self.summary["best"] if self.summary else None

    @property
    def metrics(self) -> dict[str, float]:
        """Of the best trial."""
        return self.summary["metrics"] if self.summary else {}

    @property
    def objective(self) -> Objective | None:
        return self.summary["objective"] if self.summary else None

    @property
    def ranking(self) -> str:
        is_ranked = self.trials[1:] and not self.steps
        return ranking_text(self.summary) if self.summary and is_ranked else ""

    @property
    def settings(self) -> dict[str, str]:
        if not (summary := self.summary):
            return {}
        commit = summary.get("commit", "")[:12] + ", with changes" * summary.get("dirty", False)
        own = {"Command": masked(summary["command"]), "Commit": commit}
        own |= {"Image": summary.get("image", ""), "Data": summary.get("data", "")}
        return {name: text for name, text in own.items() if text} | summary.get("settings", {})

    @property
    def packages(self) -> dict[str, str]:
        return self.summary.get("packages", {}) if self.summary else {}

    def with_printed(self, patterns: Mapping[str, str] | None) -> Self:
        """The same run, with metrics that are read from its logs now."""
        if not (patterns and self.summary and self.files):
            return self
        self._refuse_pipeline("--metric")
        files, objective = WithPrinted(self.files, patterns), self.objective
        summary = self.summary | {"trials": files.added_to(self.trials)}
        named = objective if objective and not objective["guessed"] else None
        metric, goal = (named["metric"], named["goal"]) if named else (None, None)
        return replace(
            self, summary=ranked(summary, metric, goal, uses_best=self._uses_best), files=files
        )

    def _refuse_pipeline(self, option: str) -> None:
        if self.steps:
            raise FarmError(f"{option} is about one step of a pipeline. Add --step NAME.")

    @property
    def _uses_best(self) -> bool:
        return bool(self.objective and self.objective.get("uses_best"))

    def ranked(self, *, minimize: str | None = None, maximize: str | None = None) -> Self:
        """The same run, ranked by another metric."""
        if minimize and maximize:
            raise FarmError("--minimize and --maximize both say how to rank. Keep one.")
        if not (self.summary and (typed := minimize or maximize)):
            return self
        goal, seen = "minimize" if minimize else "maximize", metrics_seen(self.trials)
        self._refuse_pipeline(f"--{goal}")
        if not same_metric(typed, seen):
            match = f"Did you mean {close}? " if (close := nearest(typed, seen)) else ""
            listing = f"It has {', '.join(seen)}." if seen else "It has none so far."
            raise FarmError(f"--{goal} {typed}: no trial reported that. {match}{listing}")
        return replace(self, summary=ranked(self.summary, typed, goal, uses_best=self._uses_best))

    def curves(self, trial: str | None = None) -> list[dict[str, Any]]:
        """One row for each point, with `trial`, `metric`, `step` and `value`."""
        names = [row["name"] for row in self.trials if trial in (None, row["name"])]
        if trial and not names:
            raise FarmError(f"{trial}: the run has no such trial.")
        return [row for name in names for row in self._points(name)]

    def write_report(self, path: str | Path) -> Path:
        if not (self.summary and self.files):
            raise FarmError(f"{self.name} ({self.id}) has no trials to report on so far.")
        path, folder = Path(path), self.output or Path()
        collected, links_from = Collected(tasks={}, plan=bare_plan(None, ""), records={}), None
        if self.is_in_folder:
            with suppress(FarmError):  # a cancelled job's folder has no records
                collected = read_task_records(folder)
            links_from = f"{Path(os.path.relpath(folder, path.absolute().parent)).as_posix()}/"
        if self.steps:
            return write_text(path, render_steps(self.summary, self.files, links_from=links_from))
        details = details_by_trial(collected, folder)
        page = render_report(
            self.summary, collected, details, folder, files=self.files, links_from=links_from
        )
        return write_text(path, page)

    def write_csv(self, path: str | Path) -> Path:
        """One row for each trial."""
        metrics = in_order_of_interest(metrics_seen(self.trials), self.objective)
        parameters = parameters_of(self.trials)
        rows = (
            [
                row["name"],
                status_text(row),
                *map(given_to(row).get, parameters),
                *(row["metrics"].get(n, row.get("not_finite", {}).get(n)) for n in metrics),
                row.get("seconds"),
                row["reason"],
            ]
            for row in self.trials
        )
        # A program may log a parameter as a metric too.
        names = [f"{name} (parameter)" if name in metrics else name for name in parameters]
        return write_csv(
            Path(path), [["trial", "status", *names, *metrics, "seconds", "reason"], *rows]
        )

    def as_json(self) -> dict[str, Any]:
        return (
            {"id": self.id, "name": self.name, "status": self.status}
            | {key: getattr(self, key) for key in (*_JSON_KEYS, "settings", "packages")}
            | {"groups": self.summary.get("groups", []) if self.summary else []}
            | ({"steps": self.steps} if self.steps else {})
            | {"output": self.output and str(self.output), "removed": self.is_removed}
        )

    def _points(self, trial: str) -> Iterator[dict[str, Any]]:
        record = self.files.curves(trial) if self.files else None
        for metric, curve in record["curves"].items() if record else ():
            for step, value in points_of(curve):
                yield {"trial": trial, "metric": metric, "step": step, "value": value}


def step_named(name: str, steps: list[StepSummary]) -> StepSummary:
    if not (found := next((row for row in steps if row["name"] == name), None)):
        advice = suggestion(name, [row["name"] for row in steps]) if steps else "It has no steps."
        raise FarmError(f"--step {name}: the job has no such step. {advice}")
    return found


def overview_from_store(bare: Overview, open_store: OpenStore, how: CutShort) -> Overview:
    def read() -> Overview:
        if not ((store := open_store()) and (isinstance(store, StoredSteps) or store.planned)):
            return bare
        summary = store.summary(how=how)
        status = told_by_summary(bare.status, summary)
        return replace(bare, status=status, summary=summary, files=store)

    return from_store(read)


def downloaded_run(typed: str) -> Overview | None:
    """A farm job's output folder, once it holds the summary."""
    found = Overview.of_folder(folder.absolute()) if (folder := user_path(typed)).is_dir() else None
    if not (found and found.id.startswith("job-") and job_in(folder) == found.id):
        return None
    is_cancelled = found.summary and found.summary.get("cut_short") == "cancelled"
    return replace(found, status="cancelled") if is_cancelled else found
