"""A2C: one gradient step on the whole rollout."""

import numpy as np
from stable_baselines3 import A2C

from .on_policy import OnPolicy
from .update import normalize


class FastA2C(OnPolicy, A2C):
    def _update(self) -> dict[str, float]:
        buffer = self.rollout_buffer
        inputs, actions = self._columns(buffer)
        advantages, count = buffer.advantages.flatten(), inputs.shape[1]
        if self.normalize_advantage:
            normalize(advantages, count)
        run = self._passes(count)
        run.forward(inputs)
        policy_loss = -float(self._head.log_prob(run, actions).dot(advantages)) / count
        errors, entropy = run.values - buffer.returns.ravel(), self._head.entropy()
        np.multiply(errors, 2 * self.vf_coef / count, out=run.values_gradient)
        self._head.backward(run, advantages / -count, -self.ent_coef / count)
        run.backward()
        self._optimizer.step(self.max_grad_norm)
        self._n_updates += 1
        return self._rollout_statistics() | {
            "entropy_loss": -entropy,
            "policy_loss": policy_loss,
            "value_loss": float(errors.dot(errors)) / count,
        }
