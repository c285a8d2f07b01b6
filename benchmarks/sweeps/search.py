"""Our TPE through a run's store, against our random search and plain Optuna, on test functions."""

import json
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import optuna
from scipy.stats import mannwhitneyu

from cuda_farm.core.records import TrialRecord
from cuda_farm.spec.sweep import Trial, read_sweep
from cuda_farm.store.run import Run
from cuda_farm.store.store import FolderStore
from cuda_farm.worker.scheduling.adaptive_trials import AdaptiveTrials
from cuda_farm.worker.scheduling.trial_source import ListedTrials

TRIALS, SEEDS = 60, range(30)
Function = Callable[[Sequence[float]], float]
Bounds = Sequence[tuple[float, float]]


def branin(x: Sequence[float]) -> float:
    valley = x[1] - 5.1 * x[0] ** 2 / (4 * math.pi**2) + 5 * x[0] / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10


def ackley(x: Sequence[float]) -> float:
    radius = math.sqrt(sum(each**2 for each in x) / len(x))
    ripple = sum(math.cos(2 * math.pi * each) for each in x) / len(x)
    return 20 + math.e - 20 * math.exp(-0.2 * radius) - math.exp(ripple)


def ours(function: Function, bounds: Bounds, seed: int, search: str) -> float:
    def value_of(trial: Trial) -> float:
        return function([float(value) for value in trial.values.values()])

    space = {f"x{n}": {"uniform": ends} for n, ends in enumerate(bounds)}
    settings = {"random": space, "samples": TRIALS, "seed": seed, "search": search, "minimize": "f"}
    with tempfile.TemporaryDirectory() as name:
        Path(name, "sweep.yaml").write_text(json.dumps(settings))
        sweep = read_sweep(Path(name, "sweep.yaml"))
        if search == "random":
            return min(map(value_of, sweep.trials))
        run = Run.create(FolderStore(Path(name)), {"run": "run", "command": ""})
        numbers = ListedTrials(sweep.trials, lambda _: True)
        source, best = AdaptiveTrials(numbers, sweep, run, worker=1, is_shared=False), math.inf
        while trial := source.take():
            metrics = {"f": value_of(trial)}
            record = TrialRecord(
                run="run", command="", status="succeeded", reason="", metrics=metrics
            )
            source.record_result(trial.key, record)
            best = min(best, metrics["f"])
        return best


def optunas(function: Function, bounds: Bounds, seed: int) -> float:
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(
        lambda trial: function([trial.suggest_float(f"x{n}", *e) for n, e in enumerate(bounds)]),
        n_trials=TRIALS,
    )
    return study.best_value


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for function, bounds in ((branin, [(-5, 10), (0, 15)]), (ackley, [(-15, 30)] * 4)):
        bests = {
            "random": [ours(function, bounds, seed, "random") for seed in SEEDS],
            "our TPE": [ours(function, bounds, seed, "tpe") for seed in SEEDS],
            "Optuna": [optunas(function, bounds, seed) for seed in SEEDS],
        }
        figures = (f"{n} {median(v):.3f} ({min(v):.2f} to {max(v):.2f})" for n, v in bests.items())
        chance = mannwhitneyu(bests["our TPE"], bests["Optuna"]).pvalue
        print(f"{function.__name__}: {', '.join(figures)}. Between the last two, p = {chance:.2f}")


if __name__ == "__main__":
    main()
