"""TD3."""

from typing import Any

import numpy as np
from stable_baselines3 import TD3

from .network import Actor, Floats, Network, tower_of
from .off_policy import Critics, OffPolicy, normal_noise, passes_of
from .optimizer import Optimizer


class FastTD3(OffPolicy, TD3):
    def _take_over(self) -> None:
        super()._take_over()
        self._network, self._target = (
            Network([tower_of(each)], self.policy.activation_fn)
            for each in (self.actor, self.actor_target)
        )
        self._optimizer = Optimizer(self._network, self.actor.optimizer)
        self._acting, self._critics = Actor(self._network, self.n_envs), Critics(self.policy)
        self._passes, self._target_passes = passes_of(self._network), passes_of(self._target)

    def _act(self, observations: Any) -> Floats:
        return np.tanh(self._outputs(observations)).T

    def _update(self, gradient_steps: int, batch_size: int) -> dict[str, float]:
        critics, limit = self._critics, self.target_noise_clip
        losses: dict[str, list[float]] = {"actor_loss": [], "critic_loss": []}
        run, ahead = self._passes(batch_size), self._target_passes(batch_size)
        for _ in range(gradient_steps):
            self._n_updates += 1
            batch = self._sample(batch_size)
            noise = normal_noise(batch_size, self._network.outputs).T * self.target_policy_noise
            planned = np.tanh(ahead.forward_rows(batch.next_observations)[0])
            planned = (planned + noise.clip(-limit, limit)).clip(-1, 1)
            targets = self._targets(batch, critics.target_values(batch.next_observations, planned))
            losses["critic_loss"].append(critics.fit(batch, targets, weight=1))
            if self._n_updates % self.policy_delay:
                continue
            actions = np.tanh(run.forward_rows(batch.observations)[0])
            actor_loss, pull = critics.judge(batch.observations, actions, by_all=False)
            losses["actor_loss"].append(actor_loss)
            np.multiply(pull, 1 - actions * actions, out=run.actor_gradient)
            run.backward()
            self._optimizer.step()
            critics.target.follow(critics.network, self.tau)
            self._target.follow(self._network, self.tau)
        return {name: sum(each) / len(each) for name, each in losses.items() if each}
