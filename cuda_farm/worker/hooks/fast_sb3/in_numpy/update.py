"""PPO's epochs over one rollout, in the same minibatches as Stable-Baselines3 would draw."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3 import PPO

from .heads import Head
from .network import ONE, Floats, Pass
from .optimizer import Optimizer


class Update:
    """`data` has a column for each sample: its inputs, its action, and then four numbers."""

    def __init__(
        self, model: PPO, optimizer: Optimizer, head: Head, passes: Callable[[int], Pass]
    ) -> None:
        self._model, self._optimizer, self._head, self._passes = model, optimizer, head, passes
        progress = model._current_progress_remaining
        schedules: Any = model
        self.clip: float = schedules.clip_range(progress)
        self.value_clip: float | None = model.clip_range_vf and schedules.clip_range_vf(progress)

    def run(self, data: Floats, inputs: int) -> dict[str, float]:
        """Returns what Stable-Baselines3 logs."""
        model, count = self._model, data.shape[1]
        measured, starts, entropies = np.zeros((3, model.n_epochs * count), np.float32), [], []
        for first in range(0, model.n_epochs * count, count):
            log_ratios, kept_advantages, errors = measured[:, first : first + count]
            shuffled = data.take(np.random.permutation(count), axis=1)
            observed, actions = shuffled[:inputs], shuffled[inputs:-4]
            old_log_probs, advantages, returns, old_values = shuffled[-4:]
            if model.normalize_advantage:
                normalize(advantages, model.batch_size)
            kept_advantages[...] = advantages
            # The clipped term is the smaller, and so has no gradient, where the ratio has gone past
            # its limit in the advantage's direction.
            signs = np.copysign(ONE, advantages)
            limits, pulls = signs + self.clip, -advantages
            model._n_updates += 1
            for start in range(0, count, model.batch_size):
                end = min(start + model.batch_size, count)
                run = self._passes(end - start)
                run.forward(observed[:, start:end])
                log_ratio = np.subtract(
                    self._head.log_prob(run, actions[:, start:end]),
                    old_log_probs[start:end],
                    out=log_ratios[start:end],
                )
                ratio = np.exp(log_ratio)
                starts.append(first + start)
                entropies.append(self._head.entropy())
                self._value_gradient(
                    run, returns[start:end], old_values[start:end], errors[start:end]
                )
                is_far = model.target_kl is not None and _kl(log_ratio) > 1.5 * model.target_kl
                if is_far:
                    break
                ratio *= ratio * signs[start:end] <= limits[start:end]
                ratio *= pulls[start:end]
                ratio /= end - start
                self._head.backward(run, ratio, -model.ent_coef / (end - start))
                run.backward()
                self._optimizer.step(model.max_grad_norm)
            if is_far:
                break
        return self._statistics(measured[:, : first + end], starts, entropies)

    def _value_gradient(self, run: Pass, returns: Floats, old: Floats, errors: Floats) -> None:
        scale = 2 * self._model.vf_coef / len(returns)
        if self.value_clip is None:
            np.subtract(run.values, returns, out=errors)
            np.multiply(errors, scale, out=run.values_gradient)
            return
        change = run.values - old
        clipped = np.minimum(np.maximum(change, -self.value_clip), self.value_clip)
        np.subtract(old + clipped, returns, out=errors)
        np.multiply(errors * scale, clipped == change, out=run.values_gradient)

    def _statistics(
        self, measured: Floats, starts: list[int], entropies: list[float]
    ) -> dict[str, float]:
        """As in stock, most are means over minibatches. `starts` has each one's first column."""
        (log_ratios, advantages, errors), model = measured, self._model
        ratios = np.exp(log_ratios)
        clipped = np.minimum(np.maximum(ratios, 1 - self.clip), 1 + self.clip)
        rows = [-np.minimum(advantages * ratios, advantages * clipped), errors * errors]
        rows += [clipped != ratios, ratios - 1 - log_ratios]
        sizes = np.diff([*starts, len(errors)])
        policy, value, is_clipped, kl = np.add.reduceat(np.array(rows), starts, axis=1) / sizes
        in_an_epoch = -(-model.n_steps * model.n_envs // model.batch_size)
        last_epoch = (len(starts) - 1) // in_an_epoch * in_an_epoch
        return {
            "entropy_loss": -sum(entropies) / len(entropies),
            "policy_gradient_loss": float(policy.mean()),
            "value_loss": float(value.mean()),
            "approx_kl": float(kl[last_epoch:].mean()),
            "clip_fraction": float(is_clipped.mean()),
            "loss": float(policy[-1] - model.ent_coef * entropies[-1] + model.vf_coef * value[-1]),
            "clip_range": self.clip,
        } | ({} if self.value_clip is None else {"clip_range_vf": self.value_clip})


def _kl(log_ratios: Floats) -> float:
    return float((np.expm1(log_ratios) - log_ratios).sum()) / len(log_ratios)


def normalize(advantages: Floats, batch: int) -> None:
    """In place, within each minibatch. One of a single sample stays as it is."""
    whole = len(advantages) // batch * batch
    for rows in (advantages[:whole].reshape(-1, batch), advantages[None, whole:]):
        if rows.size and (size := rows.shape[1]) > 1:
            rows -= np.add.reduce(rows, axis=1, keepdims=True) / size
            rows /= np.sqrt(np.add.reduce(rows * rows, axis=1, keepdims=True) / (size - 1)) + 1e-8
