"""The rollouts of PPO and A2C."""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from ..stand_in import CALLBACK_STEPS, plain_actions
from .base import InNumpy
from .heads import Categorical, Gaussian, Head, StateDependent
from .network import WEIGHTS, Actor, Floats, Network, Pass, inputs_of, tower_of
from .optimizer import Optimizer

EVALUATION_BATCH = 512


class OnPolicy(InNumpy, OnPolicyAlgorithm):
    def _covers(self) -> dict[str, bool]:
        noise = self.policy.dist_kwargs or {"full_std": True}
        return super()._covers() | {
            **plain_actions(self.action_space),
            "the plain rollout buffer": type(self.rollout_buffer) is RolloutBuffer,
            "gSDE's default form": noise["full_std"]
            and not (noise.get("use_expln") or noise.get("squash_output")),
        }

    def _take_over(self) -> None:
        super()._take_over()
        policy, hidden = self.policy, self.policy.mlp_extractor
        actor = tower_of(hidden.policy_net, policy.action_net)
        critic = tower_of(hidden.value_net, policy.value_net)
        log_std = getattr(policy, "log_std", None)
        self._network = Network([actor, critic], policy.activation_fn, log_std)
        self._optimizer = Optimizer(self._network, policy.optimizer)
        self._actor = Actor(self._network, self.n_envs)
        self._passes = functools.cache(functools.partial(Pass, self._network))
        self._head: Head = Gaussian(self._network)
        if self.use_sde:
            self._head = StateDependent(self._network, self.sde_sample_freq)
        elif isinstance(self.action_space, spaces.Discrete):
            self._head = Categorical(self._network)

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
    ) -> bool:
        rollout_buffer.reset()
        callback.on_rollout_start()
        cut_short = self._play(env, callback, rollout_buffer)
        if cut_short is None:
            return False
        # Nothing in the loop needs values or log-probabilities, so they are computed in bulk.
        inputs, actions = self._columns(rollout_buffer)
        values, log_probs = rollout_buffer.values.ravel(), rollout_buffer.log_probs.ravel()
        for start in range(0, len(values), EVALUATION_BATCH):
            part = slice(start, start + EVALUATION_BATCH)
            run = self._passes(len(values[part]))
            run.forward(inputs[:, part])
            values[part], log_probs[part] = run.values, self._head.log_prob(run, actions[:, part])
        for step, index, observation in cut_short:
            rollout_buffer.rewards[step, index] += self.gamma * self._values(observation[None])[0]
        self._estimate_advantages(rollout_buffer)
        callback.on_rollout_end()
        return True

    def greedy_action(self, observation: Any) -> Any:
        """For one environment."""
        self._actor.inputs[...] = observation.reshape(-1, 1)
        outputs, space = self._actor().T[:1], self.action_space
        if isinstance(space, spaces.Box):
            return outputs.clip(space.low, space.high)
        return outputs.argmax(1)

    def _columns(self, buffer: RolloutBuffer) -> tuple[Floats, Floats]:
        """The inputs and the actions, with a column for each sample."""
        count = math.prod(buffer.rewards.shape)
        actions = self._head.encode(buffer.actions.reshape(count, -1))
        return inputs_of(buffer.observations.reshape(count, -1)), actions

    def _rollout_statistics(self) -> dict[str, float]:
        buffer, log_std = self.rollout_buffer, self._network.log_std[WEIGHTS]
        spread = _scatter(buffer.returns)
        unexplained = _scatter(buffer.returns - buffer.values) / spread if spread else math.nan
        std = {"std": float(np.exp(log_std).mean())} if log_std.size else {}
        return {"explained_variance": 1 - unexplained} | std

    def _play(
        self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer
    ) -> list[tuple[int, int, Floats]] | None:
        """Returns where a time limit ended an episode, or None if the callback stopped it."""
        envs, space = env.num_envs, self.action_space
        actor, sample = self._actor, self._head.sample
        self._head.draw_noise(buffer.buffer_size, envs)
        is_box = isinstance(space, spaces.Box)
        low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 0)
        observations = buffer.observations
        columns = observations.reshape(buffer.buffer_size, envs, -1).swapaxes(1, 2)
        actions = buffer.actions if is_box else buffer.actions[..., 0]
        rewards, starts = buffer.rewards, buffer.episode_starts
        observation: Any = self._last_obs
        dones: Any = self._last_episode_starts
        starts[0], cut_short, is_shown = dones, [], self.shows_every_step
        if is_shown:
            sizes = {"n_rollout_steps": buffer.buffer_size}
            callback.update_locals({"env": env, "rollout_buffer": buffer, **sizes})
        for step in range(buffer.buffer_size):
            observations[step] = observation
            actor.inputs[...] = columns[step]
            action = clipped = sample(actor(), actor.features, step)
            if is_box:
                clipped = np.minimum(np.maximum(action, low), high)
            observation, reward, dones, infos = env.step(clipped)
            self.num_timesteps += envs
            if is_shown:
                callback.update_locals(
                    {
                        "n_steps": step,
                        "actions": action,
                        "clipped_actions": clipped,
                        "new_obs": observation,
                        "rewards": reward,
                        "dones": dones,
                        "infos": infos,
                    }
                )
                if not callback.on_step():
                    return None
                self._last_obs, self._last_episode_starts, buffer.pos = observation, dones, step + 1
            elif step % CALLBACK_STEPS == 0 and not callback.on_step():
                return None
            actions[step], rewards[step] = action, reward  # which a callback may have changed
            if True in dones.tolist():
                self._update_info_buffer(infos, dones)
                starts[step + 1 : step + 2] = dones
                cut_short += [
                    (step, index, np.asarray(info["terminal_observation"]))
                    for index, info in enumerate(infos)
                    if info.get("TimeLimit.truncated") and "terminal_observation" in info
                ]
        self._last_obs, self._last_episode_starts = observation, dones
        buffer.pos, buffer.full = buffer.buffer_size, True
        return cut_short

    def _values(self, observations: Any) -> Floats:
        run = self._passes(len(observations))
        run.forward_rows(observations)
        return run.values

    def _estimate_advantages(self, buffer: RolloutBuffer) -> None:
        """Generalized advantage estimation, with all but its recurrence done at once."""
        last_starts: Any = self._last_episode_starts
        goes_on = 1 - np.concatenate([buffer.episode_starts[1:], last_starts[None]])
        following = np.concatenate([buffer.values[1:], self._values(self._last_obs)[None]])
        errors = buffer.rewards + self.gamma * following * goes_on - buffer.values
        decays = self.gamma * self.gae_lambda * goes_on
        for env, (own, decay) in enumerate(zip(errors.T.tolist(), decays.T.tolist(), strict=True)):
            for step in range(len(own) - 2, -1, -1):
                own[step] += decay[step] * own[step + 1]
            buffer.advantages[:, env] = own
        buffer.returns = buffer.advantages + buffer.values


def _scatter(numbers: Floats) -> float:
    """The variance, but for a factor. NumPy's takes as long as a step of A2C."""
    deviations = numbers.ravel() - np.add.reduce(numbers, None) / numbers.size
    return float(deviations.dot(deviations))
