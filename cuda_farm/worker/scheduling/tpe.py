"""Optuna's TPE sampler, over the places of a sweep's search space."""

import importlib.util
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from cuda_farm.core.cache import CacheEntry
from cuda_farm.core.console import say
from cuda_farm.spec.search_space import Choice, Dimension
from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.environments.installer import run_uv

Places = dict[str, float]


class Tpe:
    """Trials go by their keys. One that is running keeps the next draws away from its place."""

    def __init__(self, space: Mapping[str, Dimension], *, goal: str, seed: int) -> None:
        _make_optuna_importable()
        import optuna
        from optuna.distributions import (
            BaseDistribution,
            CategoricalDistribution,
            FloatDistribution,
        )

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        self._study = optuna.create_study(
            direction="minimize" if goal == "minimize" else "maximize", sampler=sampler
        )
        self._pruned, self._space = optuna.trial.TrialState.PRUNED, space
        self._distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(range(len(each.values)))
            if isinstance(each, Choice)
            else FloatDistribution(0, 1)
            for name, each in space.items()
        }
        self._running: dict[str, optuna.Trial] = {}

    def draw(self, key: str) -> Places:
        self._running[key] = trial = self._study.ask(self._distributions)
        return dict(trial.params)

    def values_at(self, places: Places) -> dict[str, Any]:
        return {
            name: each.values[int(places[name])]
            if isinstance(each, Choice)
            else each.at(places[name])
            for name, each in self._space.items()
        }

    def add(self, key: str, places: Places) -> None:
        """One that was drawn elsewhere."""
        self._study.enqueue_trial(places)
        self.draw(key)

    def tell(self, key: str, value: float | None, rungs: Sequence[tuple[int, float]]) -> None:
        """One with no value ranks by how far it got, and one that got nowhere ranks last."""
        if (trial := self._running.pop(key, None)) is None:
            return
        for rung, value_there in rungs if value is None else ():
            trial.report(value_there, rung)
        self._study.tell(trial, value, state=self._pruned if value is None else None)


def _make_optuna_importable() -> None:
    if importlib.util.find_spec("optuna"):
        return
    pins = pkgutil.get_data(__package__, "optuna-requirements.txt") or b""
    with CacheEntry("optuna", pins + sys.version.encode()) as entry:
        if not entry.is_complete:
            say("Installing Optuna, once for this worker.")
            entry.clear()
            (entry.folder / "pins.txt").write_bytes(pins)
            options = ["--no-deps", "--only-binary=:all:", f"--python={sys.executable}"]
            run_uv(
                ["pip", "install", *options, "--target=.", "-r", "pins.txt"],
                Environment(variables=dict(os.environ), secrets=[]),
                cwd=entry.folder,
                what="Optuna",
            )
            entry.mark_complete()
    sys.path.append(str(entry.folder))
