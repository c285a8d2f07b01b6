"""Evaluates the model now and then, and keeps the best: a final one can be far worse."""

import math
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from farm_rl.checkpoint import Checkpoint
from farm_rl.clock import Enough
from farm_rl.environments import Environments
from farm_rl.evaluation import try_out
from farm_rl.request import Request

# These hold without EvaluateEvery. The cost is counted in steps, so that a seed repeats its choice.
MOST_LOOKS, MOST_EPISODES = 20, 5
# Steps of evaluation for each of training. An off-policy step of training takes far longer.
STEP_SHARES = {"ppo": 0.1, "a2c": 0.1, "dqn": 0.3, "sac": 0.3, "td3": 0.3}


class Best:
    """`record` is saved with each checkpoint, as the best model is."""

    def __init__(
        self, request: Request, environments: Environments, checkpoint: Checkpoint
    ) -> None:
        self._every, self._episodes = request.evaluate_every, request.evaluation_episodes
        self._share, self._timesteps = math.inf, request.timesteps
        if not request.evaluate_every:
            self._every = max(1, request.timesteps // MOST_LOOKS)
            self._episodes = min(self._episodes, MOST_EPISODES)
            self._share = STEP_SHARES[request.algorithm]
        self._environments, self._checkpoint = environments, checkpoint
        self.record: dict[str, Any] = {"evaluated_at": 0, "steps_played": 0}
        self.record |= checkpoint.history.get("best", {})

    @property
    def step(self) -> int | None:
        """Of the best model, once any has been evaluated."""
        return self.record.get("timesteps")

    def is_due(self, steps: int) -> bool:
        is_time = steps // self._every > self.record["evaluated_at"] // self._every
        return bool(is_time and self.record["steps_played"] < self._share * steps)

    def look(self, model: BaseAlgorithm, *, is_asked_to_stop: Callable[[], bool]) -> None:
        """Raises `Enough` for a stop, which leaves this evaluation to the resumed run."""
        allowed, played = self._share * self._timesteps, self.record["steps_played"]

        def count_step() -> None:
            nonlocal played
            played += 1
            if played > allowed or is_asked_to_stop():
                raise Enough

        try:
            self._judge(model, count_step)
        except Enough:
            if is_asked_to_stop():
                raise
            if self.step is None:
                print("The run is too short to evaluate on the way. EvaluateEvery forces that.")
        except Exception as error:  # some simulators allow only one copy of themselves
            if self._share == math.inf or self.step is not None:
                raise
            print(f"It can't be evaluated on the way, so the final model is delivered: {error!r}")
            self._share = 0
        self.record["steps_played"] = played

    def look_at_final(self, model: BaseAlgorithm, *, is_asked_to_stop: Callable[[], bool]) -> None:
        """Whatever it costs. With no rival, it needs no evaluation to win."""

        def heed_a_stop() -> None:
            if is_asked_to_stop():
                raise Enough

        if self.step is not None and self.record["evaluated_at"] != model.num_timesteps:
            heed_a_stop()
            self._judge(model, heed_a_stop)

    def _judge(self, model: BaseAlgorithm, on_step: Callable[[], None]) -> None:
        mean = try_out(model, self._environments, self._episodes, on_step)
        print(f"Evaluation at step {model.num_timesteps:,}: {mean:.1f}")
        self.record["evaluated_at"] = model.num_timesteps
        if mean >= self.record.get("mean_reward", -math.inf):
            self.record |= {"mean_reward": mean, "timesteps": model.num_timesteps}
            self._checkpoint.keep_as_best(model)
