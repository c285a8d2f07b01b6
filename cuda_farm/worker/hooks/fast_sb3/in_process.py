"""Steps environments as DummyVecEnv does, without the deep copies that cost more than a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


class InProcess(DummyVecEnv):
    def step_wait(self) -> VecEnvStepReturn:
        return step_without_copies(self)


def step_without_copies(vector: DummyVecEnv) -> VecEnvStepReturn:
    if None not in vector.buf_obs:
        return DummyVecEnv.step_wait(vector)  # the observation has several parts
    results = empty_results(vector)
    infos = step_each(vector.envs, vector.actions, results, vector.reset_infos)
    return (*results, infos)


def empty_results(vector: DummyVecEnv) -> tuple[Any, Any, Any]:
    """For the observations, the rewards and the ends of episodes."""
    template, count = vector.buf_obs[None], vector.num_envs  # type: ignore[index]
    observations = np.empty(template.shape, template.dtype)
    return observations, np.empty(count, np.float32), np.empty(count, bool)


def step_each(
    envs: Sequence[Any], actions: Any, results: Sequence[Any], reset_infos: Any
) -> list[dict[str, Any]]:
    """Fills in `results`, and `reset_infos` for those that start again. Returns the infos."""
    (observations, rewards, dones), infos = results, []
    for index, env in enumerate(envs):
        observation, rewards[index], terminated, truncated, info = env.step(actions[index])
        info = {**info, "TimeLimit.truncated": truncated and not terminated}
        dones[index] = is_done = terminated or truncated
        if is_done:
            info["terminal_observation"] = np.array(observation)
            observation, reset_infos[index] = env.reset()
        observations[index] = observation
        infos.append(info)
    return infos
