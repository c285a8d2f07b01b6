"""Builds the vector environments, in the Zoo's order of wrappers."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from cuda_farm.worker.fast_sb3 import InProcess, speed_up_atari
from cuda_farm.worker.program import FarmError
from farm_rl.classes import check_arguments, find_class
from farm_rl.registry import is_atari
from farm_rl.spaces import adapted

ATARI_FRAMES = 4
# For evaluation, where an environment that never ends an episode would never let the job end.
MAX_EPISODE_STEPS = 30_000


class Environments:
    def __init__(self, spec: EnvSpec, hyperparameters: dict[str, Any]) -> None:
        self.spec, self._settings = spec, hyperparameters
        self.conversion = ""  # the spaces that the model sees, if they aren't the environment's
        self.is_fast_atari = False  # known once a vector has been made
        self.count: int = hyperparameters.get("n_envs", 1)
        self._arguments = dict(hyperparameters.get("env_kwargs", {}))
        self._wrappers = self._classes("env_wrapper", gym.Wrapper)
        self._vector_wrappers = self._classes("vec_env_wrapper", VecEnvWrapper)
        self._frames = hyperparameters.get("frame_stack", 1)
        if is_atari(spec) and "env_wrapper" not in hyperparameters:
            self._wrappers = [(AtariWrapper, {})]
            self._frames = hyperparameters.get("frame_stack", ATARI_FRAMES)
        if is_atari(spec) and any(wrapper is AtariWrapper for wrapper, _ in self._wrappers):
            self._arguments.setdefault("frameskip", 1)  # the wrapper skips; v5 would skip again
        self.normalization: dict[str, Any] | None = hyperparameters.get("normalize")
        if self.normalization is not None:
            check_arguments("normalize", self.normalization, VecNormalize)
            # As in the Zoo, returns are scaled with the algorithm's own discount.
            self.normalization = self.normalization | {"gamma": hyperparameters.get("gamma", 0.99)}

    def for_training(self, *, in_subprocesses: bool = False, cores: int = 1) -> VecEnv:
        """Not yet normalized, since a checkpoint may bring the normalizer.

        Atari games are shared among so many `cores`.
        """
        makers: list[Callable[[], gym.Env[Any, Any]]] = [self._make] * self.count
        return self._vectorized(makers, in_subprocesses=in_subprocesses, cores=cores)

    def for_evaluation(self, **arguments: Any) -> VecEnv:
        limit = self._arguments.get("max_episode_steps", self.spec.max_episode_steps)
        arguments["max_episode_steps"] = limit or (
            None if is_atari(self.spec) else MAX_EPISODE_STEPS
        )
        return self._vectorized([partial(self._make, **arguments)], in_subprocesses=False)

    def normalized(self, env: VecEnv) -> VecEnv:
        return env if self.normalization is None else VecNormalize(env, **self.normalization)

    def _classes(self, setting: str, kind: type) -> list[tuple[Any, dict[str, Any]]]:
        named = self._settings.get(setting, [])
        found = [(find_class(setting, name, kind), arguments) for name, arguments in named]
        for wrapper, arguments in found:
            check_arguments(wrapper.__name__, arguments, wrapper)
        return found

    def _make(self, **arguments: Any) -> gym.Env[Any, Any]:
        try:
            env = gym.make(self.spec, disable_env_checker=True, **self._arguments | arguments)
        except gym.error.DependencyNotInstalled as error:
            raise FarmError(f"Env = {self.spec.id}: {error}. Add that to Requirements.") from None
        except TypeError as error:
            if not any(f"'{name}'" in str(error) for name in self._settings.get("env_kwargs", {})):
                raise
            said = str(error).partition(" was raised")[0]
            raise FarmError(f"env_kwargs: {said}. Check its spelling.") from None
        env = Monitor(env, **self._settings.get("monitor_kwargs", {}))
        for wrapper, wrapper_arguments in self._wrappers:
            env = wrapper(env, **wrapper_arguments)
        plain = adapted(env)
        if plain is not env:
            self.conversion = (
                f"observations {plain.observation_space}, actions {plain.action_space}"
            )
        return plain

    def _vectorized(
        self,
        makers: list[Callable[[], gym.Env[Any, Any]]],
        *,
        in_subprocesses: bool,
        cores: int = 1,
    ) -> VecEnv:
        env: VecEnv
        if in_subprocesses:
            # A fork shares this process's libraries, where a new Python would import PyTorch again.
            makers = [partial(_on_one_thread, make) for make in makers]
            env = SubprocVecEnv(makers, start_method="fork" if sys.platform == "linux" else None)
        else:
            env = InProcess(makers)
        for wrapper, arguments in self._vector_wrappers:
            env = wrapper(env, **arguments)
        env = VecFrameStack(env, self._frames) if self._frames > 1 else env
        self.is_fast_atari = bool(speed_up_atari(env, cores=cores))
        return env


def _on_one_thread(make: Callable[[], gym.Env[Any, Any]]) -> gym.Env[Any, Any]:
    torch.set_num_threads(1)  # a fork has no thread pool, and would wait for it for ever
    return make()


class Timed(VecEnvWrapper):
    """Adds up the time in the environments, their wrappers included."""

    seconds = 0.0

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        started = time.perf_counter()
        result = self.venv.step(actions)
        self.seconds += time.perf_counter() - started
        return result

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return self.step(self._actions)
