"""Reads what a pipeline has so far from its store alone. Its trials are named STEP/TRIAL."""

import json
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.files import write_atomically
from cuda_farm.core.records import CutShort, PlannedTrial, StoredCurves, Summary, TaskRecord
from cuda_farm.report.closing import write_report, write_summary, write_text
from cuda_farm.report.collection import Collected
from cuda_farm.report.curve_records import write_curves
from cuda_farm.report.steps.page import render_steps
from cuda_farm.report.steps.summary import BegunStep, pipeline_summary
from cuda_farm.report.stored import StoredTrial, StoredTrials
from cuda_farm.report.summary import build_summary
from cuda_farm.report.trial_files import InFolder
from cuda_farm.store.objects import in_threads
from cuda_farm.store.pipeline import Pipeline, step_runs_of
from cuda_farm.store.run import Run


def stored_trials(run: Run, plan: TaskRecord) -> StoredTrials:
    """Of any job. `plan` stands in for that of a run which stored none."""
    plan = run.plan() or plan
    return StoredSteps(Pipeline(run, plan)) if "steps" in plan else StoredTrials(run, plan)


class StoredSteps(StoredTrials):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline.run, pipeline.plan)
        self._pipeline = pipeline

    @cached_property
    def steps(self) -> dict[str, StoredTrials]:
        """Those that have begun, in their order."""
        runs = step_runs_of(self._run)
        names = [name for name in self._pipeline.steps if name in runs]
        plans = zip(names, in_threads(lambda name: runs[name].plan(), names), strict=True)
        return {name: StoredTrials(runs[name], plan) for name, plan in plans if plan}

    def read(self, name: str | None = None) -> list[StoredTrial]:
        """`name` may also be a step's."""
        wanted, _, trial = (name or "").partition("/")
        names = [step for step in self.steps if wanted in ("", step)]
        found = in_threads(lambda step: self.steps[step].read(trial or None), names)
        return [
            replace(each, name=f"{step}/{each.name}")
            for step, trials in zip(names, found, strict=True)
            for each in trials
        ]

    @cached_property
    def planned(self) -> list[PlannedTrial]:
        steps = self.steps.items()
        return [t | {"name": f"{step}/{t['name']}"} for step, store in steps for t in store.planned]

    def summary(self, *, how: CutShort) -> Summary:
        return self._run.summary() or pipeline_summary(self._plan, self.begun(how), how)

    def begun(
        self,
        how: CutShort,
        *,
        only: Collection[str] | None = None,
        trials: list[StoredTrial] | None = None,
    ) -> dict[str, BegunStep]:
        """With the steps whose tasks failed before they had a run. `trials` saves reading them."""
        tasks = self._pipeline.task_records
        names = [n for n in only or self._pipeline.steps if n in self.steps or tasks.get(n)]

        def collect(name: str) -> BegunStep:
            own = _of_step(name, self.read(name) if trials is None else trials)
            return BegunStep(found := self._collect(name, own, how), build_summary(found, {}))

        return dict(zip(names, in_threads(collect, names), strict=True))

    def write_report(
        self, trials: list[StoredTrial], folder: Path, *, into: Path, how: CutShort
    ) -> None:
        begun = self.begun(how, trials=trials)
        names = [trial.name for trial in trials]
        for name, curves in zip(names, in_threads(self.curves, names), strict=True):
            write_curves(layout.curves_file(into, name), curves)
        self.write_pages(begun, folder, into=into, how=how)

    def write_pages(
        self, begun: dict[str, BegunStep], folder: Path, *, into: Path, how: CutShort
    ) -> Summary:
        """`folder` has the trials' files, and `into` their curves."""
        for name, step in begun.items():
            (place := into / layout.STEPS / name).mkdir(parents=True, exist_ok=True)
            files = _Delivered(folder / layout.STEPS / name, curves_in=place)
            write_report(step.collected, folder / layout.STEPS / name, into=place, files=files)
        summary = pipeline_summary(self._plan, begun, how)
        write_text(into / layout.REPORT, render_steps(summary, InFolder(folder), links_from=""))
        write_atomically(layout.task_record_file(into, 1), json.dumps(self._plan).encode())
        write_summary(summary, into)
        return summary

    def curves(self, trial: str) -> StoredCurves | None:
        step, _, name = trial.partition("/")
        return self.steps[step].curves(name)

    def sizes(self, trial: str) -> dict[str, int]:
        step, _, name = trial.partition("/")
        return self.steps[step].sizes(name)

    def log(self, trial: str) -> AbstractContextManager[Path]:
        step, _, name = trial.partition("/")
        return self.steps[step].log(name)

    def _collect(self, name: str, trials: list[StoredTrial], how: CutShort) -> Collected:
        step, tasks = self._pipeline.steps[name], self._pipeline.task_records.get(name, {})
        if name not in self.steps:
            return Collected(tasks=tasks, plan=next(iter(tasks.values())), records={})
        stored = self.steps[name].collected(trials, None, how)
        records = stored.records | {
            k: r for t in tasks.values() for k, r in t.get("records", {}).items()
        }
        ended = sum(bool(trial.record) for trial in trials)
        has_ended = len(tasks) == step["workers"] or ended == step["trials"]
        plan = stored.plan | {"cut_short": "", "is_live": False} if has_ended else stored.plan
        return Collected(tasks=tasks or {1: plan}, plan=plan, records=records)


class _Delivered(InFolder):
    def __init__(self, output_dir: Path, *, curves_in: Path) -> None:
        super().__init__(output_dir)
        self._with_curves = InFolder(curves_in)

    def curves(self, trial: str) -> StoredCurves | None:
        return self._with_curves.curves(trial)


def _of_step(step: str, trials: list[StoredTrial]) -> list[StoredTrial]:
    own = (trial for trial in trials if trial.name.startswith(f"{step}/"))
    return [replace(trial, name=trial.name.partition("/")[2]) for trial in own]
