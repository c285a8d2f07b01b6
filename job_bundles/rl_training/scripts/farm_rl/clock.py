"""Splits a run's time into environment, inference and learning."""

import time

from stable_baselines3.common.callbacks import BaseCallback

from farm_rl.environments import Timed


class Clock(BaseCallback):
    """`between_rollouts` is for subclasses."""

    def __init__(self, env: Timed) -> None:
        super().__init__()
        self._env = env
        self.restart()
        self._mark: float | None = None

    def restart(self) -> None:
        self._env.seconds = self._rollouts = self._learning = self._bookkeeping = 0.0

    @property
    def seconds(self) -> dict[str, float]:
        return {
            "environment": self._env.seconds,
            "inference": max(0.0, self._rollouts - self._env.seconds),
            "learning": self._learning,
            "logs and checkpoints": self._bookkeeping,
        }

    def between_rollouts(self) -> None:
        pass

    def _on_rollout_start(self) -> None:
        self._on_training_end()
        started = time.perf_counter()
        self.between_rollouts()
        self._mark = time.perf_counter()
        self._bookkeeping += self._mark - started

    def _on_rollout_end(self) -> None:
        now = time.perf_counter()
        self._rollouts, self._mark = self._rollouts + now - (self._mark or now), now

    def _on_training_end(self) -> None:
        now = time.perf_counter()
        self._learning += now - (self._mark or now)

    def _on_step(self) -> bool:
        return True


class Enough(Exception):
    """Ends `learn` between two rollouts, where a callback's return value can't."""
