"""What DQN, SAC and TD3 share on the CPU, and the critics of the last two."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..off_policy_steps import OffPolicySteps
from .base import InNumpy
from .network import Actor, Floats, Network, Pass, inputs_of, tower_of
from .optimizer import Optimizer


class OffPolicy(InNumpy, OffPolicySteps):
    _acting: Actor

    def _outputs(self, observations: Any) -> Floats:
        self._acting.inputs[...] = observations.reshape(len(observations), -1).T
        return self._acting()

    def _targets(self, batch: Any, next_values: Floats) -> Floats:
        discounts = self.gamma if batch.discounts is None else batch.discounts[:, 0]
        targets: Floats = batch.rewards[:, 0] + (1 - batch.dones[:, 0]) * discounts * next_values
        return targets


class Critics:
    def __init__(self, policy: Any) -> None:
        self.network, self.target = (
            Network(list(map(tower_of, each.q_networks)), policy.activation_fn)
            for each in (policy.critic, policy.critic_target)
        )
        self._optimizer = Optimizer(self.network, policy.critic.optimizer)
        self._passes, self._target_passes = passes_of(self.network), passes_of(self.target)
        self._first_alone = passes_of(self.network, towers=slice(1))

    def target_values(self, observations: Any, actions: Floats) -> Floats:
        run = self._target_passes(len(observations))
        least: Floats = np.minimum.reduce(run.forward(inputs_of(observations, actions.T))[:, 0])
        return least

    def fit(self, batch: Any, targets: Floats, *, weight: float) -> float:
        """One step on `weight` times the sum of their mean squared errors, which it returns."""
        run, scale = self._passes(len(targets)), weight / len(targets)
        errors = run.forward(inputs_of(batch.observations, batch.actions)) - targets
        np.multiply(errors, 2 * scale, out=run.output_gradient)
        run.backward()
        self._optimizer.step()
        return float(np.vdot(errors, errors)) * scale

    def judge(self, observations: Any, actions: Floats, *, by_all: bool) -> tuple[float, Floats]:
        """Minus the mean of the lowest value, or of the first's, and its gradient for `actions`."""
        count = len(observations)
        run = (self._passes if by_all else self._first_alone)(count)
        values = run.forward(inputs_of(observations, actions.T))[:, 0]
        is_lowest = np.arange(len(values))[:, None] == values.argmin(0)
        run.output_gradient[:, 0] = is_lowest / -count
        loss = -float(values[is_lowest].sum()) / count
        return loss, run.input_gradient(slice(-len(actions), None))


def passes_of(network: Network, **options: Any) -> Callable[[int], Pass]:
    return functools.cache(functools.partial(Pass, network, **options))


def normal_noise(rows: int, columns: int) -> Floats:
    """The numbers that stock would draw."""
    return torch.randn(rows, columns).numpy()
