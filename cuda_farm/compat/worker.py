"""Adapters for the worker runtime of d348f9a."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cuda_farm.compat.renamed import with_old_arguments
from cuda_farm.core.sweep import Trial
from cuda_farm.worker.environments.environment import BuildSite, Environment
from cuda_farm.worker.environments.preparation import PreparedEnvironment
from cuda_farm.worker.environments.requirements_file import RequirementsFiles
from cuda_farm.worker.execution import usage
from cuda_farm.worker.execution.launch import Launch, OneProcess
from cuda_farm.worker.results import collection, details, page, summary
from cuda_farm.worker.scheduling import attempt, scheduler, trial_run
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.packer import Need, Packer
from cuda_farm.worker.scheduling.trial_source import ListedTrials

Bench = with_old_arguments(TaskContext, workshop="environment")
Attempt = with_old_arguments(attempt.Attempt, bench="context")
TrialRun = with_old_arguments(trial_run.TrialRun, bench="context")
Gathered = with_old_arguments(collection.Collected, accounts="tasks")
read_details = with_old_arguments(details.details_by_trial, gathered="collected")
render = with_old_arguments(page.render_report, gathered="collected")
summarize = with_old_arguments(summary.build_summary, gathered="collected")


def gather(output_dir: Path) -> Any:
    return Gathered(**vars(collection.collect(output_dir)))


class Workshop(PreparedEnvironment):
    def __init__(self, *, launcher: Launch | None, **fields: Any) -> None:
        super().__init__(launcher=launcher or OneProcess(), **fields)


def install(
    requirements: Path, *, python: str, env: Mapping[str, str], secrets: list[str], session: Path
) -> Path:
    session.mkdir(parents=True, exist_ok=True)
    prefix, folder = Path(tempfile.mkdtemp(dir=session), "packages"), requirements.parent
    base = Environment(variables=dict(env), secrets=secrets, python=python)
    site = BuildSite(code=folder, cwd=folder, prefix=prefix, has_gpu=False)
    RequirementsFiles([requirements]).build(base, site)
    return prefix


class Sampler(usage.Sampler):
    def account(self) -> dict[str, Any]:
        return self.usage()


class Scheduler(scheduler.Scheduler):
    def __init__(
        self,
        bench: TaskContext,
        packer: Packer,
        need: Need,
        *,
        trials: list[Trial],
        claim: Callable[[Trial], bool],
        begin: Callable[[Trial], trial_run.TrialRun],
    ) -> None:
        super().__init__(bench, packer, need, source=ListedTrials(trials, claim), begin=begin)
