"""PPO and A2C. A rollout goes to the card once, and each minibatch is a list of its rows."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from cuda_farm.worker.fast_sb3 import plain_actions
from farm_rl.graphs.base import InGraphs, descend, fits_on_the_card
from farm_rl.graphs.captured import upload, zeros_like

ARRAYS = ("observations", "actions", "values", "log_probs", "advantages", "returns")
A2C_LOSSES = ("policy_loss", "value_loss", "entropy_loss")
PPO_MEANS = ("policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "clip_fraction")


class OnPolicy(InGraphs, OnPolicyAlgorithm):
    normalize_advantage: bool

    def _covers(self) -> dict[str, bool]:
        is_plain = type(self.rollout_buffer) is RolloutBuffer
        return super()._covers() | {
            **plain_actions(self.action_space),
            "a rollout that fits on the card": is_plain and fits_on_the_card(self._arrays()),
        }

    def _take_over(self) -> None:
        super()._take_over()
        self._on_card = list(map(zeros_like, self._arrays()))
        self._act, self._learn = self._captured(self._choose), self._captured(self._step)

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
    ) -> bool:
        rollout_buffer.reset()
        callback.on_rollout_start()
        space: Any = self.action_space
        for _ in range(n_rollout_steps):
            before: Any = self._last_obs
            chosen = self._act(before).cpu()  # the step's one wait for the GPU
            actions = chosen[:, 2:].numpy()
            is_box = isinstance(space, spaces.Box)
            taken = actions.clip(space.low, space.high) if is_box else actions[:, 0].astype(int)
            observations, rewards, dones, infos = env.step(taken)
            self.num_timesteps += env.num_envs
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            for index, info in enumerate(infos):
                if info.get("TimeLimit.truncated") and "terminal_observation" in info:
                    rewards[index] += self.gamma * self._values(info["terminal_observation"]).item()
            starts: Any = self._last_episode_starts
            rollout_buffer.add(before, actions, rewards, starts, chosen[:, 0], chosen[:, 1])
            self._last_obs, self._last_episode_starts = observations, dones  # type: ignore[assignment]
        rollout_buffer.compute_returns_and_advantage(self._values(observations), dones)
        callback.on_rollout_end()
        return True

    def dump_logs(self, *arguments: Any) -> None:
        if self._losses and hasattr(self.policy, "log_std"):
            self.logger.record("train/std", self.policy.log_std.exp().mean().item())
        super().dump_logs(*arguments)

    def _arrays(self) -> list[Any]:
        arrays = (getattr(self.rollout_buffer, name) for name in ARRAYS)
        return [array.reshape(-1, *array.shape[2:]) for array in arrays]

    def _start_update(self) -> None:
        self._follow_schedule()
        for on_card, array in zip(self._on_card, self._arrays(), strict=True):
            upload(on_card, array)
        buffer = self.rollout_buffer
        explained = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        self.logger.record("train/explained_variance", explained)

    @torch.no_grad()
    def _values(self, observations: Any) -> Tensor:
        return self.policy.predict_values(self.policy.obs_to_tensor(observations)[0])

    @torch.no_grad()
    def _choose(self, observations: Tensor) -> Tensor:
        actions, values, log_probs = self.policy(observations)
        return torch.cat([values, log_probs[:, None], actions.reshape(len(values), -1).float()], 1)

    def _step(self, rows: Tensor) -> Tensor:
        observations, actions, old_values, old_log_probs, advantages, returns = (
            each[rows] for each in self._on_card
        )
        is_discrete = isinstance(self.action_space, spaces.Discrete)
        actions = actions.long().flatten() if is_discrete else actions.float()
        values, log_probs, entropy = self.policy.evaluate_actions(observations, actions)
        assert entropy is not None
        if self.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        policy_loss = -self._objective(advantages, log_probs, old_log_probs).mean()
        value_loss = (self._limited(values.flatten(), old_values) - returns).square().mean()
        entropy_loss = -entropy.mean()
        loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
        descend(self.policy.optimizer, loss, self.max_grad_norm)
        parts = [policy_loss, value_loss, entropy_loss]
        with torch.no_grad():
            return self._statistics(loss, parts, log_probs - old_log_probs)

    def _statistics(self, loss: Tensor, parts: list[Tensor], log_ratio: Tensor) -> Tensor:
        return torch.stack(parts)

    def _objective(self, advantages: Tensor, log_probs: Tensor, old: Tensor) -> Tensor:
        return advantages * log_probs

    def _limited(self, values: Tensor, old: Tensor) -> Tensor:
        return values


class GraphA2C(OnPolicy, A2C):
    def train(self) -> None:
        self._start_update()
        self._losses[A2C_LOSSES] = self._learn(np.arange(self.n_steps * self.n_envs))
        self._n_updates += 1


class GraphPPO(OnPolicy, PPO):
    def _covers(self) -> dict[str, bool]:
        return super()._covers() | {"PPO without target_kl": self.target_kl is None}

    def _take_over(self) -> None:
        super()._take_over()
        self._clip, self._value_clip = (torch.zeros((), device=self.device) for _ in range(2))
        self._sums = torch.zeros(len(PPO_MEANS), device=self.device)

    def train(self) -> None:
        self._start_update()
        schedules: Any = self
        self._clip.fill_(clip := schedules.clip_range(self._current_progress_remaining))
        self.logger.record("train/clip_range", clip)
        if self.clip_range_vf is not None:
            clip = schedules.clip_range_vf(self._current_progress_remaining)
            self._value_clip.fill_(clip)
            self.logger.record("train/clip_range_vf", clip)
        self._sums.zero_()
        starts = range(0, self.n_steps * self.n_envs, self.batch_size)
        for _ in range(self.n_epochs):
            # Stock numbers the samples by environment, and then by step.
            envs, steps = np.divmod(np.random.permutation(self.n_steps * self.n_envs), self.n_steps)
            rows = steps * self.n_envs + envs
            for start in starts:
                self._losses["loss",] = self._learn(rows[start : start + self.batch_size])
            self._n_updates += 1
        self._losses[PPO_MEANS] = self._sums / (self.n_epochs * len(starts))

    def _statistics(self, loss: Tensor, parts: list[Tensor], log_ratio: Tensor) -> Tensor:
        change = log_ratio.expm1()
        clipped = (change.abs() > self._clip).float().mean()
        self._sums += torch.stack([*parts, (change - log_ratio).mean(), clipped])
        return loss.detach()[None]

    def _objective(self, advantages: Tensor, log_probs: Tensor, old: Tensor) -> Tensor:
        ratio = (log_probs - old).exp()
        return torch.min(
            advantages * ratio, advantages * ratio.clamp(1 - self._clip, 1 + self._clip)
        )

    def _limited(self, values: Tensor, old: Tensor) -> Tensor:
        if self.clip_range_vf is None:
            return values
        return old + (values - old).clamp(-self._value_clip, self._value_clip)
