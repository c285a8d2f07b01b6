"""Stable-Baselines3's PPO, with the rollout and the update replaced where they can be."""

import functools
import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecEnv

from farm_rl.fast.heads import Categorical, Gaussian, Head, StateDependent
from farm_rl.fast.network import ACTIVATIONS, WEIGHTS, Actor, Floats, Network, Pass
from farm_rl.fast.update import Update

CALLBACK_STEPS = 64
EVALUATION_BATCH = 512
_PLAIN_ADAM = ("eps", "betas")


class FastPPO(PPO):
    """What it saves is a plain PPO. `why_stock` says what keeps it off the fast path, if anything.

    On that path, a callback's on_step is called only every CALLBACK_STEPS steps.
    """

    def _setup_model(self) -> None:
        super()._setup_model()
        self.why_stock = _why_stock(self)
        if not self.why_stock:
            self._network = Network(self.policy)
            self._passes = functools.cache(functools.partial(Pass, self._network))
            self._head: Head = Gaussian(self._network)
            if self.use_sde:
                self._head = StateDependent(self._network, self.sde_sample_freq)
            elif isinstance(self.action_space, spaces.Discrete):
                self._head = Categorical(self._network)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "why_stock", "_network", "_passes", "_head"]

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
    ) -> bool:
        if self.why_stock:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        rollout_buffer.reset()
        callback.on_rollout_start()
        self._network.load()
        cut_short = self._play(env, callback, rollout_buffer)
        if cut_short is None:
            return False
        # Nothing in the loop needs values or log-probabilities, so they are computed in bulk.
        shape = rollout_buffer.rewards.shape
        inputs = _inputs(rollout_buffer.observations.reshape(math.prod(shape), -1))
        actions = self._head.encode(rollout_buffer.actions.reshape(math.prod(shape), -1))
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

    def train(self) -> None:
        if self.why_stock:
            return super().train()
        self._update_learning_rate(self.policy.optimizer)
        buffer, count = self.rollout_buffer, self.rollout_buffer.rewards.size

        def by_env(array: Floats) -> Floats:
            return array.swapaxes(0, 1).reshape(count, -1)

        inputs = _inputs(by_env(buffer.observations))
        numbers = (buffer.log_probs, buffer.advantages, buffer.returns, buffer.values)
        rows = [inputs, self._head.encode(by_env(buffer.actions)), *(by_env(n).T for n in numbers)]
        self._network.load()
        # A dead ReLU's moments decay into subnormal numbers, which some CPUs are very slow at.
        torch.set_flush_denormal(True)
        try:
            update = Update(self, self._network, self._head, self._passes)
            statistics = update.run(np.concatenate(rows, dtype=np.float32), len(inputs))
        finally:
            torch.set_flush_denormal(False)
        if not self._network.is_finite:
            raise FloatingPointError("The weights became NaN. Check the rewards and learning_rate.")
        self._network.store()
        statistics["explained_variance"] = explained_variance(
            buffer.values.ravel(), buffer.returns.ravel()
        )
        if self._network.log_std.size:
            statistics["std"] = float(np.exp(self._network.log_std[WEIGHTS]).mean())
        for name, value in statistics.items():
            self.logger.record(f"train/{name}", value)
        return None

    def _play(
        self, env: VecEnv, callback: BaseCallback, buffer: RolloutBuffer
    ) -> list[tuple[int, int, Floats]] | None:
        """Returns where a time limit ended an episode, or None if the callback stopped it."""
        envs, space = env.num_envs, self.action_space
        actor, sample = Actor(self._network, envs), self._head.sample
        self._head.draw_noise(buffer.buffer_size, envs)
        is_box = isinstance(space, spaces.Box)
        low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 0)
        observations = buffer.observations
        columns = observations.reshape(buffer.buffer_size, envs, -1).swapaxes(1, 2)
        actions = buffer.actions if is_box else buffer.actions[..., 0]
        rewards, starts = buffer.rewards, buffer.episode_starts
        observation: Any = self._last_obs
        dones: Any = self._last_episode_starts
        starts[0], cut_short = dones, []
        for step in range(buffer.buffer_size):
            observations[step] = observation
            actor.inputs[...] = columns[step]
            actions[step] = action = sample(actor(), actor.features, step)
            if is_box:
                action = np.minimum(np.maximum(action, low), high)
            observation, rewards[step], dones, infos = env.step(action)
            self.num_timesteps += envs
            if True in dones.tolist():
                self._update_info_buffer(infos, dones)
                starts[step + 1 : step + 2] = dones
                cut_short += [
                    (step, index, np.asarray(info["terminal_observation"]))
                    for index, info in enumerate(infos)
                    if info.get("TimeLimit.truncated") and "terminal_observation" in info
                ]
            if step % CALLBACK_STEPS == 0 and not callback.on_step():
                return None
        self._last_obs, self._last_episode_starts = observation, dones
        buffer.pos, buffer.full = buffer.buffer_size, True
        return cut_short

    def _values(self, observations: Any) -> Floats:
        run = self._passes(len(observations))
        run.forward(_inputs(observations.reshape(len(observations), -1)))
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


def _inputs(observations: Floats) -> Floats:
    inputs = np.ones((observations.shape[1] + 1, len(observations)), np.float32)
    inputs[:-1] = observations.T
    return inputs


def _why_stock(model: PPO) -> str:
    policy, observations, actions = model.policy, model.observation_space, model.action_space
    noise = policy.dist_kwargs or {"full_std": True}
    is_vector = isinstance(observations, spaces.Box) and not is_image_space(observations)
    is_flat_box = isinstance(actions, spaces.Box) and len(actions.shape) == 1
    covered = {
        "MlpPolicy": type(policy) is ActorCriticPolicy
        and type(policy.features_extractor) is FlattenExtractor,
        "the CPU": model.device.type == "cpu",
        "observations that are vectors": is_vector,
        "one discrete action or a vector": isinstance(actions, spaces.Discrete) or is_flat_box,
        "Tanh and ReLU": policy.activation_fn in ACTIVATIONS,
        "plain Adam": policy.optimizer_class is torch.optim.Adam
        and policy.optimizer_kwargs.keys() <= set(_PLAIN_ADAM),
        "gSDE's default form": noise["full_std"]
        and not (noise.get("use_expln") or noise.get("squash_output")),
    }
    return next((f"covers only {what}" for what, holds in covered.items() if not holds), "")
