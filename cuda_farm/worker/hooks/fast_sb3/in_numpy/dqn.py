"""DQN, with the Huber loss."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3 import DQN

from .network import ONE, Actor, Network, tower_of
from .off_policy import OffPolicy, passes_of
from .optimizer import Optimizer


class FastDQN(OffPolicy, DQN):
    def _take_over(self) -> None:
        super()._take_over()
        self._network, self._target = (
            Network([tower_of(each)], self.policy.activation_fn)
            for each in (self.q_net, self.q_net_target)
        )
        self._optimizer = Optimizer(self._network, self.policy.optimizer)
        self._acting = Actor(self._network, self.n_envs)
        self._passes, self._target_passes = passes_of(self._network), passes_of(self._target)
        self._choices = np.arange(self._network.outputs)[:, None]

    def greedy_action(self, observation: Any) -> NDArray[Any]:
        """For one environment."""
        return self._act(observation)[:1]

    def _act(self, observations: Any) -> NDArray[Any]:
        best: NDArray[Any] = self._outputs(observations).argmax(0)
        return best

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self._target.follow(self._network, self.tau)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self._logger.record("rollout/exploration_rate", self.exploration_rate)

    def _update(self, gradient_steps: int, batch_size: int) -> dict[str, float]:
        run, ahead, total = self._passes(batch_size), self._target_passes(batch_size), 0.0
        for _ in range(gradient_steps):
            batch = self._sample(batch_size)
            next_values = np.maximum.reduce(ahead.forward_rows(batch.next_observations)[0])
            chosen = self._choices == batch.actions.T
            values = np.add.reduce(run.forward_rows(batch.observations)[0] * chosen)
            errors = values - self._targets(batch, next_values)
            slopes = np.minimum(np.maximum(errors, -ONE), ONE)
            np.multiply(chosen, slopes / batch_size, out=run.actor_gradient)
            run.backward()
            self._optimizer.step(self.max_grad_norm)
            total += float(slopes.dot(errors) - slopes.dot(slopes) / 2)
        self._n_updates += gradient_steps
        return {"loss": total / batch_size / gradient_steps}
