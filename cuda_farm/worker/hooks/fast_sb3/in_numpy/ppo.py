"""PPO. Its epochs are in update.py."""

import numpy as np
from stable_baselines3 import PPO

from .on_policy import OnPolicy
from .update import Update


class FastPPO(OnPolicy, PPO):
    def _update(self) -> dict[str, float]:
        buffer = self.rollout_buffer
        inputs, actions = self._columns(buffer)
        numbers = (buffer.log_probs, buffer.advantages, buffer.returns, buffer.values)
        rows = np.concatenate([inputs, actions, *(each.reshape(1, -1) for each in numbers)])
        # Stock numbers the samples by environment, and then by step.
        by_env = rows.reshape(-1, *buffer.rewards.shape).swapaxes(1, 2).reshape(rows.shape)
        update = Update(self, self._optimizer, self._head, self._passes)
        return update.run(by_env, len(inputs)) | self._rollout_statistics()
