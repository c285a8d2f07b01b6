"""Chooses, from a sweep file, where trials come from and what stops them early."""

import math
from dataclasses import replace

from cuda_farm.report.metric_names import is_noisy
from cuda_farm.spec.batch_job import BatchJob
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep, Trial
from cuda_farm.store.run import Run
from cuda_farm.store.rungs import Rungs
from cuda_farm.worker.scheduling.adaptive_trials import AdaptiveTrials
from cuda_farm.worker.scheduling.early_stopping import Pruner
from cuda_farm.worker.scheduling.trial_source import ListedTrials, TrialSource
from cuda_farm.worker.slurm.allocation import spread


def source_for(
    trials: list[Trial], sweep: Sweep, spec: RunSpec, run: Run, *, worker: int
) -> TrialSource:
    """`trials` are those that haven't finished."""
    is_shared = spec.workers > 1
    listed = ListedTrials(
        trials,
        lambda trial: not is_shared or run.claim(trial.name, worker),
        most_at_once=_share_of_array(spec, worker),
    )
    if not sweep.adaptive:
        return listed
    return AdaptiveTrials(
        listed, _with_objective(sweep, spec), run, worker=worker, is_shared=is_shared
    )


def pruner_for(sweep: Sweep, spec: RunSpec, run: Run) -> Pruner | None:
    if not sweep.early_stop:
        return None
    aimed = _with_objective(sweep, spec)
    metric, goal = aimed.metric or "", aimed.goal or ""
    if spec.interim_metric and metric == spec.default_objective.partition(" ")[2]:
        metric = spec.interim_metric
    keys = {trial.key for trial in sweep.trials}
    rungs = Rungs(run, f"{goal} {metric}", keys, is_shared=spec.workers > 1)
    averages = is_noisy(metric) and not spec.is_own_program  # whose returns are means already
    return Pruner(sweep.early_stop, rungs, metric=metric, goal=goal, is_noisy=averages)


def _share_of_array(spec: RunSpec, worker: int) -> float:
    """The %N of an array is divided beforehand, so it holds whichever workers are lost or late."""
    job = BatchJob.from_text(spec.batch_job)
    return (
        spread(job.most_at_once, spec.workers)[worker - 1] if job and job.most_at_once else math.inf
    )


def _with_objective(sweep: Sweep, spec: RunSpec) -> Sweep:
    goal, _, metric = spec.default_objective.partition(" ")
    return sweep if sweep.metric else replace(sweep, metric=metric, goal=goal)
