"""The steps of DQN, SAC and TD3 between two updates, with less bookkeeping than stock's."""

import copy
from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import (
    ReplayBufferSamples,
    RolloutReturn,
    TrainFreq,
    TrainFrequencyUnit,
)
from stable_baselines3.common.vec_env import VecEnv

from .stand_in import CALLBACK_STEPS, StandIn

_arrays_of = attrgetter(
    "observations", "actions", "next_observations", "timeouts", "dones", "rewards"
)
Sample: Any = ReplayBufferSamples


class OffPolicySteps(StandIn, OffPolicyAlgorithm):
    exploration_rate: float

    def _act(self, observations: Any) -> NDArray[Any]:
        """The policy's actions, which lie from -1 to 1 if they are continuous."""
        raise NotImplementedError

    def _redraw_noise(self) -> None:
        """For gSDE."""

    def _covers(self) -> dict[str, bool]:
        is_plain = type(self.replay_buffer) in (ReplayBuffer, NStepReplayBuffer)
        return super()._covers() | {"the plain replay buffer": is_plain}

    def _sample(self, batch_size: int) -> Any:
        """The batch that stock would draw, as NumPy arrays."""
        buffer: Any = self.replay_buffer
        if not self._has_plain_rows:
            buffer = copy.copy(buffer)
            buffer.to_torch = np.asarray
            return buffer.sample(batch_size, env=self._vec_normalize_env)
        rows = np.random.randint(0, buffer.size(), batch_size)
        if buffer.n_envs > 1:
            rows = rows * buffer.n_envs + np.random.randint(0, buffer.n_envs, batch_size)
        *parts, timeouts, dones, rewards = (
            each.reshape(-1, *each.shape[2:]).take(rows, 0) for each in _arrays_of(buffer)
        )
        return Sample(*parts, (dones * (1 - timeouts))[:, None], rewards[:, None], None)

    def _take_over(self) -> None:
        super()._take_over()
        buffer: Any = self.replay_buffer
        # The others compute a batch from more than its rows.
        self._has_plain_rows = type(buffer) is ReplayBuffer and not (
            self.optimize_memory_usage or self._vec_normalize_env
        )

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        callback.on_rollout_start()
        steps, episodes, envs = 0, 0, env.num_envs
        by_steps, period = train_freq.unit is TrainFrequencyUnit.STEP, self.sde_sample_freq
        is_simple = not (self._vec_normalize_env or self.optimize_memory_usage)
        is_shown = self.shows_every_step
        while (steps if by_steps else episodes) < train_freq.frequency:
            if self.use_sde and (steps == 0 or (period > 0 and steps % period == 0)):
                self._redraw_noise()
            actions, stored = self._sample_action(learning_starts, action_noise, envs)
            observations, rewards, dones, infos = env.step(actions)
            self.num_timesteps += envs
            steps += 1
            if is_shown:
                callback.update_locals(
                    {
                        "env": env,
                        "train_freq": train_freq,
                        "replay_buffer": replay_buffer,
                        "action_noise": action_noise,
                        "learning_starts": learning_starts,
                        "num_collected_steps": steps,
                        "num_collected_episodes": episodes,
                        "actions": actions,
                        "buffer_actions": stored,
                        "new_obs": observations,
                        "rewards": rewards,
                        "dones": dones,
                        "infos": infos,
                    }
                )
            if (is_shown or steps % CALLBACK_STEPS == 0) and not callback.on_step():
                return RolloutReturn(steps * envs, episodes, continue_training=False)
            has_ended = True in dones.tolist()
            if is_simple and not has_ended:
                self._append(replay_buffer, stored, observations, rewards)
            else:
                self._store_transition(replay_buffer, stored, observations, rewards, dones, infos)  # type: ignore[arg-type]
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            if has_ended:
                self._update_info_buffer(infos, dones)
                for index in np.flatnonzero(dones).tolist():
                    episodes, self._episode_num = episodes + 1, self._episode_num + 1
                    if action_noise is not None:
                        action_noise.reset(*([[index]] if envs > 1 else []))
                    if log_interval is not None and self._episode_num % log_interval == 0:
                        self.dump_logs()
        callback.on_rollout_end()
        return RolloutReturn(steps * envs, episodes, continue_training=True)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        space = self.action_space
        if self.num_timesteps < learning_starts and not (self.use_sde and self.use_sde_at_warmup):
            return super()._sample_action(learning_starts, action_noise, n_envs)
        if not isinstance(space, spaces.Box):
            if np.random.rand() < self.exploration_rate:
                choices = np.array([space.sample() for _ in range(n_envs)])
            else:
                choices = self._act(self._last_obs)
            return choices, choices
        scaled = self._act(self._last_obs).reshape(n_envs, *space.shape)
        if action_noise is not None:
            scaled = np.clip(scaled + action_noise(), -1, 1)
        return self.policy.unscale_action(scaled), scaled

    def _append(self, buffer: ReplayBuffer, actions: Any, observations: Any, rewards: Any) -> None:
        """A step that ends no episode."""
        row = buffer.pos
        buffer.observations[row], buffer.next_observations[row] = self._last_obs, observations
        buffer.actions[row], buffer.rewards[row] = actions.reshape(len(rewards), -1), rewards
        if buffer.full:  # until then they are 0
            buffer.dones[row] = buffer.timeouts[row] = 0
        buffer.pos = (row + 1) % buffer.buffer_size
        buffer.full = buffer.full or buffer.pos == 0
        self._last_original_obs, self._last_obs = self._last_obs, observations
