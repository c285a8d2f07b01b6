"""Finds the steps that needn't run, before anything is submitted.

A step's task decides in the same way. What only its host can know is missing from the key here, so
such a step is never found, and is left to its task.
"""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

from cuda_farm.core.contents import Contents
from cuda_farm.core.records import PlannedStep, Work
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning.pipeline.steps import StepPlan
from cuda_farm.report.steps.summary import best_among
from cuda_farm.spec.named_data import hashes_in_s3, sources_in
from cuda_farm.spec.run_spec import CONTENTS, RunSpec
from cuda_farm.spec.work import parts_of_spec, parts_of_step
from cuda_farm.store.finished_steps import FinishedSteps, Start
from cuda_farm.store.passed_files import PassedFiles
from cuda_farm.store.pipeline import resumed_run


class HasFinishedSteps(Protocol):
    def finished_steps(self) -> FinishedSteps: ...

    def versions_at(self, uri: str) -> Mapping[str, str]:
        """The ETag of each file at that S3 address."""

    def expect(self, step: StepPlan) -> None:
        """Begins to find its `environment_versions`, while the other steps are planned."""

    def environment_versions(self, step: StepPlan) -> Contents:
        """As far as they are known here."""


def reusable_steps(
    steps: Mapping[str, StepPlan],
    described: Sequence[PlannedStep],
    site: HasFinishedSteps,
    *,
    earlier: EarlierRun | None,
    resumes: Sequence[str],
    force: bool,
) -> dict[str, Start]:
    finished, reused = site.finished_steps(), dict[str, Start]()
    for name, step in steps.items():
        if not reused.keys() >= set(step.needs):
            continue
        passed = PassedFiles.to(
            name,
            described,
            {n: start.done for n, start in reused.items()},
            best_of=lambda n: best_among(reused[n].done, steps[n].sweep.planned()),
        )
        planned = step.sweep.planned()["trials"]
        start = finished.start_for(
            _work_of(step, passed.key(), site),
            planned,
            force=force,
            versions=partial(site.environment_versions, step),
            resumed=resumed_run(earlier.run.home, resumes, name)
            if earlier and earlier.run
            else None,
        )
        if len(start.done) == len(planned):
            reused[name] = start
    return reused


def _work_of(step: StepPlan, inputs: str, site: HasFinishedSteps) -> Work:
    spec = RunSpec.from_parameters(step.parameters)
    found = parts_of_spec(spec, step.sweep) | parts_of_step(spec, step.sweep, inputs)
    found |= hashes_in_s3(sources_in(spec, step.parameters), site.versions_at)
    return Work(given=json.loads(step.parameters[CONTENTS]), found=found)
