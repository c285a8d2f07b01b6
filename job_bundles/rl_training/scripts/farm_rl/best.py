"""Evaluates the model now and then, and keeps the best: a final one can be far worse."""

import shutil
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from farm_rl.checkpoint import BEST, MODEL, NORMALIZER, Checkpoint
from farm_rl.environments import Environments
from farm_rl.evaluation import evaluate
from farm_rl.request import Request

FILES = (BEST + MODEL, BEST + NORMALIZER)


class Best:
    """`record` is saved with each checkpoint, as the files are."""

    def __init__(
        self, request: Request, environments: Environments, checkpoint: Checkpoint
    ) -> None:
        self._every, self._episodes = request.evaluate_every, request.evaluation_episodes
        self._environments, self._checkpoint = environments, checkpoint
        self.record: dict[str, Any] = checkpoint.history.get("best", {})

    def is_due(self, steps: int) -> bool:
        last = self.record.get("evaluated_at", 0)
        return bool(self._every and steps // self._every > last // self._every)

    def look(self, model: BaseAlgorithm, mean: float | None = None) -> bool:
        """Says whether it is the best so far. `mean` is its score, if that is known."""
        if mean is None:
            mean, _ = evaluate(model, self._environments, self._episodes)
            print(f"Evaluation at step {model.num_timesteps:,}: {mean:.1f}")
        self.record["evaluated_at"] = model.num_timesteps
        if is_better := mean >= self.record.get("mean_reward", -float("inf")):
            self.record |= {"mean_reward": mean, "timesteps": model.num_timesteps}
        return bool(is_better)

    def deliver(self, output: Path) -> dict[str, float]:
        """Returns its metrics."""
        for path in (self._checkpoint.folder / name for name in FILES):
            if path.exists():
                shutil.copy(path, output)
        return {BEST + k: v for k, v in self.record.items() if k != "evaluated_at"}
