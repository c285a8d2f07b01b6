"""SAC's actions: Gaussian, and then squashed by tanh. Each object is one draw for a batch.

`backward` takes the loss's gradient for the actions, and its gradient for each log-probability.
"""

import numpy as np
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from .heads import HALF_LOG_TWO_PI, SDE_EPSILON, add
from .network import GRADIENT, Floats, Network, Pass
from .off_policy import normal_noise

SQUASH_EPSILON = 1e-6


class Squashed:
    def __init__(self, unsquashed: Floats, noise: Floats, log_std: Floats) -> None:
        """`noise` is in units of the deviation."""
        self.actions: Floats = np.tanh(unsquashed)
        self._slope = 1 - self.actions * self.actions
        terms = 0.5 * noise * noise + log_std + np.log(self._slope + SQUASH_EPSILON)
        self.log_prob: Floats = -add(terms) - HALF_LOG_TWO_PI * len(terms)

    def _through_tanh(self, by_actions: Floats, by_log_prob: float) -> Floats:
        squash = 2 * by_log_prob * self.actions / (self._slope + SQUASH_EPSILON)
        gradient: Floats = (by_actions + squash) * self._slope
        return gradient


class Independent(Squashed):
    """The outputs are the means, and then the logarithms of the deviations."""

    def __init__(self, outputs: Floats) -> None:
        count = len(outputs) // 2
        log_std = outputs[count:].clip(LOG_STD_MIN, LOG_STD_MAX)
        self._is_free = log_std == outputs[count:]
        noise = normal_noise(outputs.shape[1], count).T
        self._offset = noise * np.exp(log_std)
        super().__init__(outputs[:count] + self._offset, noise, log_std)

    def backward(self, run: Pass, by_actions: Floats, by_log_prob: float) -> None:
        count = len(by_actions)
        run.actor_gradient[:count] = by_mean = self._through_tanh(by_actions, by_log_prob)
        run.actor_gradient[count:] = (by_mean * self._offset - by_log_prob) * self._is_free
        run.backward()


class NoiseMatrix:
    """One draw of gSDE's. With `use_expln`, a deviation above 1 grows only as a logarithm."""

    def __init__(self, log_std: Floats, *, use_expln: bool) -> None:
        std = np.exp(log_std)
        self.growth: Floats = np.ones_like(std)  # the slope of each deviation's logarithm
        if use_expln:
            is_large, shifted = log_std > 0, 1 + SDE_EPSILON + np.maximum(log_std, 0)
            std = np.where(is_large, np.log(shifted) + 1, std)
            self.growth = np.where(is_large, 1 / (shifted * std), self.growth)
        self.values: Floats = normal_noise(*std.shape) * std
        self.std_squared: Floats = std * std


class StateDependent(Squashed):
    """gSDE: the noise is the features times `matrix`, and its gradient reaches the features too."""

    def __init__(self, run: Pass, network: Network, matrix: NoiseMatrix, limit: float) -> None:
        self._network, self._matrix = network, matrix
        means = run.actor.clip(-limit, limit)
        self._is_free = abs(run.actor) < limit
        self._squares = np.square(run.features)
        self._variance = matrix.std_squared.T.dot(self._squares) + SDE_EPSILON
        self._offset, std = matrix.values.T.dot(run.features), np.sqrt(self._variance)
        super().__init__(means + self._offset, self._offset / std, np.log(std))

    def backward(self, run: Pass, by_actions: Floats, by_log_prob: float) -> None:
        by_mean, features = self._through_tanh(by_actions, by_log_prob), run.features
        scaled = self._offset / self._variance
        by_offset = by_mean - by_log_prob * scaled
        by_variance = by_log_prob * (scaled * scaled - 1 / self._variance)  # twice it
        matrix, std_squared = self._matrix.values, self._matrix.std_squared
        self._network.log_std[GRADIENT] = self._matrix.growth * (
            features.dot(by_offset.T) * matrix + self._squares.dot(by_variance.T) * std_squared
        )
        np.multiply(by_mean, self._is_free, out=run.actor_gradient)
        run.backward(matrix.dot(by_offset) + features * std_squared.dot(by_variance))
