"""Chooses, from a sweep file, where trials come from and what stops them early."""

from dataclasses import replace

from cuda_farm.core.own_program import FINAL_RETURN, RUNNING_RETURN
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep, Trial
from cuda_farm.store.run import Run
from cuda_farm.store.rungs import Rungs
from cuda_farm.worker.scheduling.adaptive_trials import AdaptiveTrials
from cuda_farm.worker.scheduling.early_stopping import Pruner
from cuda_farm.worker.scheduling.trial_source import ListedTrials, TrialSource


def source_for(
    trials: list[Trial], sweep: Sweep, spec: RunSpec, run: Run, *, worker: int
) -> TrialSource:
    """`trials` are those that haven't finished."""
    is_shared = spec.workers > 1
    listed = ListedTrials(trials, lambda trial: not is_shared or run.claim(trial.name, worker))
    if not sweep.adaptive:
        return listed
    return AdaptiveTrials(listed, _aimed(sweep), run, worker=worker, is_shared=is_shared)


def pruner_for(sweep: Sweep, spec: RunSpec, run: Run) -> Pruner | None:
    if not sweep.early_stop:
        return None
    metric, goal = _aimed(sweep).metric or "", _aimed(sweep).goal or ""
    metric = RUNNING_RETURN if spec.is_own_program and metric == FINAL_RETURN else metric
    keys = {trial.key for trial in sweep.trials}
    rungs = Rungs(run, f"{goal} {metric}", keys, is_shared=spec.workers > 1)
    return Pruner(sweep.early_stop, rungs, metric=metric, goal=goal)


def _aimed(sweep: Sweep) -> Sweep:
    """Only the sweep of a bundle's own trainer may have named no objective."""
    return sweep if sweep.metric else replace(sweep, metric=FINAL_RETURN, goal="maximize")
