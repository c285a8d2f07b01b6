"""The action distributions: sampling, log-probabilities and their gradients.

After `log_prob`, `backward` takes the loss's gradient for each log-probability, and its gradient
for each sample's entropy. It fills in the gradients of the actor's output and of log_std.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .network import GRADIENT, WEIGHTS, Floats, Network, Pass

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
SDE_EPSILON = 1e-6
add = np.add.reduce


class Categorical:
    def __init__(self, network: Network) -> None:
        self._choices = network.outputs

    def draw_noise(self, steps: int, envs: int) -> None:
        self._noise = np.random.gumbel(size=(steps, self._choices, envs)).astype(np.float32)

    def sample(self, logits: Floats, features: Floats, step: int) -> NDArray[Any]:
        """The largest of the logits plus Gumbel noise is a draw from their softmax."""
        logits += self._noise[step]
        choices: NDArray[Any] = logits.argmax(0)
        return choices

    def encode(self, actions: NDArray[Any]) -> Floats:
        return np.array(np.arange(self._choices)[:, None] == actions.T, np.float32)

    def log_prob(self, run: Pass, chosen: Floats) -> Floats:
        logs = run.actor - np.maximum.reduce(run.actor)
        self._probabilities = np.exp(logs)
        total = add(self._probabilities)
        self._probabilities /= total
        logs -= np.log(total)
        self._logs, self._chosen = logs, chosen
        result: Floats = add(logs * chosen)
        return result

    def entropy(self) -> float:
        return float(-np.vdot(self._probabilities, self._logs) / self._logs.shape[1])

    def backward(self, run: Pass, by_log_prob: Floats, by_entropy: float) -> None:
        gradient = np.subtract(self._chosen, self._probabilities, out=run.actor_gradient)
        gradient *= by_log_prob
        if by_entropy:
            terms = self._probabilities * self._logs
            gradient -= by_entropy * (terms - self._probabilities * add(terms))


class Gaussian:
    """Independent actions, each with one learned deviation."""

    def __init__(self, network: Network) -> None:
        self._log_std, self._gradient = network.log_std[WEIGHTS], network.log_std[GRADIENT]

    def draw_noise(self, steps: int, envs: int) -> None:
        noise = np.random.standard_normal((steps, len(self._log_std), envs)).astype(np.float32)
        self._noise = noise * np.exp(self._log_std)[:, None]

    def sample(self, means: Floats, features: Floats, step: int) -> NDArray[Any]:
        means += self._noise[step]
        return means.T

    def encode(self, actions: NDArray[Any]) -> Floats:
        return actions.T.astype(np.float32)

    def log_prob(self, run: Pass, actions: Floats) -> Floats:
        errors = actions - run.actor
        self._scaled = errors * np.exp(-2 * self._log_std)[:, None]
        errors *= self._scaled
        self._squares = errors
        self._constant = float(add(self._log_std)) + HALF_LOG_TWO_PI * len(errors)
        result: Floats = -0.5 * add(errors) - self._constant
        return result

    def entropy(self) -> float:
        return self._constant + 0.5 * len(self._log_std)

    def backward(self, run: Pass, by_log_prob: Floats, by_entropy: float) -> None:
        np.multiply(self._scaled, by_log_prob, out=run.actor_gradient)
        constant = by_entropy * len(by_log_prob) - float(add(by_log_prob))
        np.add(self._squares.dot(by_log_prob), constant, out=self._gradient)


class StateDependent(Gaussian):
    """gSDE: the noise is the actor's features times a matrix that is redrawn every `period` steps.

    As in Stable-Baselines3's PPO, no gradient reaches the features through the variance.
    """

    def __init__(self, network: Network, period: int) -> None:
        super().__init__(network)
        self._period = period

    def draw_noise(self, steps: int, envs: int) -> None:
        self._std, self._envs = np.exp(self._log_std), envs

    def sample(self, means: Floats, features: Floats, step: int) -> NDArray[Any]:
        if step == 0 or (self._period > 0 and step % self._period == 0):
            noise = np.random.standard_normal((self._envs, *self._std.shape)).astype(np.float32)
            self._noise = noise * self._std
        result: Floats = means.T + np.matmul(features.T[:, None], self._noise)[:, 0]
        return result

    def log_prob(self, run: Pass, actions: Floats) -> Floats:
        self._features_squared, self._std_squared = (
            np.square(run.features),
            np.exp(2 * self._log_std),
        )
        self._variance = self._std_squared.T.dot(self._features_squared)
        self._variance += SDE_EPSILON
        errors = actions - run.actor
        self._scaled = errors / self._variance
        errors *= self._scaled
        self._squares, self._log_variance = errors, np.log(self._variance)
        result: Floats = -0.5 * add(errors + self._log_variance) - HALF_LOG_TWO_PI * len(errors)
        return result

    def entropy(self) -> float:
        actions, batch = map(int, self._variance.shape)
        return (
            0.5 * float(add(self._log_variance, None)) / batch + (0.5 + HALF_LOG_TWO_PI) * actions
        )

    def backward(self, run: Pass, by_log_prob: Floats, by_entropy: float) -> None:
        np.multiply(self._scaled, by_log_prob, out=run.actor_gradient)
        by_variance = ((self._squares - 1) * by_log_prob + by_entropy) / self._variance
        np.multiply(
            self._features_squared.dot(by_variance.T), self._std_squared, out=self._gradient
        )


Head = Categorical | Gaussian
