"""Splits a run's time into environment, inference, learning and the parts around them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from stable_baselines3.common.callbacks import BaseCallback

from farm_rl.environments import Timed

EVALUATION = "periodic evaluation"


@contextmanager
def timing(seconds: dict[str, float], part: str) -> Iterator[None]:
    """For the parts outside the training loop."""
    started = time.perf_counter()
    yield
    seconds[part] = seconds.get(part, 0) + time.perf_counter() - started


class Clock(BaseCallback):
    """`between_rollouts` is for subclasses."""

    def __init__(self, env: Timed) -> None:
        super().__init__()
        self._env = env
        self.restart()
        self._phase: str | None = None
        self._mark = 0.0

    def restart(self) -> None:
        self._env.seconds = 0.0
        self._spent = dict.fromkeys(("rollouts", "learning", "bookkeeping", "evaluations"), 0.0)

    @property
    def seconds(self) -> dict[str, float]:
        return {
            "environment": self._env.seconds,
            "inference": max(0.0, self._spent["rollouts"] - self._env.seconds),
            "learning": self._spent["learning"],
            "logs and checkpoints": self._spent["bookkeeping"],
        } | ({EVALUATION: spent} if (spent := self._spent["evaluations"]) else {})

    def between_rollouts(self) -> None:
        pass

    def _enter(self, phase: str | None) -> None:
        """Ends whichever phase is open, since a callback may stop a run within a rollout."""
        now = time.perf_counter()
        if self._phase:
            self._spent[self._phase] += now - self._mark
        self._phase, self._mark = phase, now

    def on_rollout_start(self) -> None:
        self._enter("bookkeeping")
        self.between_rollouts()
        self._enter("rollouts")

    def on_rollout_end(self) -> None:
        self._enter("learning")

    def _on_training_end(self) -> None:
        self._enter(None)

    def _on_step(self) -> bool:
        return True


class Enough(Exception):
    """Ends `learn` between two rollouts, where a callback's return value can't."""
