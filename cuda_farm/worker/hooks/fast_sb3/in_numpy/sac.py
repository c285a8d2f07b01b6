"""SAC."""

import math
from typing import Any

import numpy as np
from stable_baselines3 import SAC

from .network import (
    GRADIENT,
    WEIGHTS,
    Actor,
    Floats,
    Network,
    Pass,
    tower_of,
)
from .off_policy import Critics, OffPolicy, passes_of
from .optimizer import Optimizer
from .squashed import Independent, NoiseMatrix, StateDependent


class FastSAC(OffPolicy, SAC):
    def _covers(self) -> dict[str, bool]:
        is_usual = not self.use_sde or self.actor.full_std
        return super()._covers() | {"gSDE with full_std": is_usual}

    def _take_over(self) -> None:
        super()._take_over()
        actor: Any = self.actor
        tower, activation = tower_of(actor.latent_pi, actor.mu), actor.activation_fn
        tower[-1] += [] if self.use_sde else [actor.log_std]
        self._network = Network([tower], activation, actor.log_std if self.use_sde else None)
        self._optimizer = Optimizer(self._network, actor.optimizer)
        self._acting, self._critics = Actor(self._network, self.n_envs), Critics(self.policy)
        self._passes, self._next_passes = passes_of(self._network), passes_of(self._network)
        self._limit: float = actor.clip_mean if actor.clip_mean > 0 else math.inf
        self._matrices = np.zeros((self.n_envs, 0, 0), np.float32)
        if self.ent_coef_optimizer:
            self._temperature = Network([], activation, self.log_ent_coef)
            self._temperature_optimizer = Optimizer(self._temperature, self.ent_coef_optimizer)

    def _redraw_noise(self) -> None:
        self._matrices = np.stack([self._matrix().values for _ in range(self.n_envs)])

    def _act(self, observations: Any) -> Floats:
        outputs = self._outputs(observations)
        if not self.use_sde:
            return Independent(outputs).actions.T
        offsets = np.matmul(self._acting.features.T[:, None], self._matrices)[:, 0]
        actions: Floats = np.tanh(outputs.T.clip(-self._limit, self._limit) + offsets)
        return actions

    def _update(self, gradient_steps: int, batch_size: int) -> dict[str, float]:
        totals = np.zeros(4)
        critics, run, ahead = self._critics, self._passes(batch_size), self._next_passes(batch_size)
        for step in range(gradient_steps):
            batch, matrix = self._sample(batch_size), self._matrix() if self.use_sde else None
            drawn = self._draw(run, batch.observations, matrix)
            log_prob = float(drawn.log_prob.mean())
            ent_coef, ent_coef_loss = self._step_ent_coef(log_prob)
            planned = self._draw(ahead, batch.next_observations, matrix)
            next_values = critics.target_values(batch.next_observations, planned.actions)
            targets = self._targets(batch, next_values - ent_coef * planned.log_prob)
            critic_loss = critics.fit(batch, targets, weight=0.5)
            actor_loss, pull = critics.judge(batch.observations, drawn.actions, by_all=True)
            drawn.backward(run, pull, ent_coef / batch_size)
            self._optimizer.step()
            if step % self.target_update_interval == 0:
                critics.target.follow(critics.network, self.tau)
            totals += ent_coef, actor_loss + ent_coef * log_prob, critic_loss, ent_coef_loss
        self._n_updates += gradient_steps
        names = ("ent_coef", "actor_loss", "critic_loss", "ent_coef_loss")
        means = dict(zip(names, (totals / gradient_steps).tolist(), strict=True))
        return means if self.ent_coef_optimizer else {name: means[name] for name in names[:-1]}

    def _matrix(self) -> NoiseMatrix:
        return NoiseMatrix(self._network.log_std[WEIGHTS], use_expln=self.actor.use_expln)

    def _draw(
        self, run: Pass, observations: Any, matrix: NoiseMatrix | None
    ) -> Independent | StateDependent:
        run.forward_rows(observations)
        if matrix is None:
            return Independent(run.actor)
        return StateDependent(run, self._network, matrix, self._limit)

    def _step_ent_coef(self, log_prob: float) -> tuple[float, float]:
        """Returns the one from before the step, and its loss."""
        if not self.ent_coef_optimizer:
            return float(self.ent_coef_tensor), 0
        numbers = self._temperature.log_std
        log_before = float(numbers[WEIGHTS, 0])
        numbers[GRADIENT] = slope = -(log_prob + float(self.target_entropy))
        self._temperature_optimizer.step()
        return math.exp(log_before), log_before * slope
