"""Speeds up a vector of Atari games in place. Each step gives just what it gave before."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack

from .atari_frames import take_over_frames
from .in_process import InProcess
from .spread import Spread

# These never look at a frame, and share nothing between environments.
KNOWN_LAYERS = (
    "ale_py.env",
    "gymnasium.wrappers.common",
    "stable_baselines3.common.atari_wrappers",
    "stable_baselines3.common.monitor",
)


def speed_up_atari(env: VecEnv, *, cores: int) -> int:
    """In place. Returns the number of processes that step it, or 0 if it isn't covered."""
    *_, vector = vector_layers(env)
    if isinstance(vector, Spread):
        return vector.processes
    if not (type(vector) in (DummyVecEnv, InProcess) and all(map(_is_plain_atari, vector.envs))):
        return 0
    for each in vector.envs:
        speed_up_game(each)
    keep_frames_whole(env)
    if (processes := processes_for(vector.num_envs, cores)) > 1:
        Spread.take_over(vector, processes)
    return processes


def processes_for(games: int, cores: int) -> int:
    """A step takes as long as the largest share, so more would gain nothing."""
    return math.ceil(games / math.ceil(games / cores))


def speed_up_game(env: gym.Env[Any, Any]) -> bool:
    """Returns whether it is covered."""
    if is_covered := _is_plain_atari(env):
        take_over_frames(list(layers_of(env)))
    return is_covered


def keep_frames_whole(env: VecEnv) -> None:
    """With each frame in one piece of memory, shifting a stack of them is many times quicker."""
    for layer in (each for each in vector_layers(env) if type(each) is VecFrameStack):
        stack: Any = layer.stacked_obs
        if hasattr(stack, "stacked_obs"):  # which one of a Dict's parts lacks
            frames = np.ascontiguousarray(np.moveaxis(stack.stacked_obs, stack.stack_dimension, 1))
            stack.stacked_obs = np.moveaxis(frames, 1, stack.stack_dimension)


def vector_layers(env: VecEnv) -> Iterator[Any]:
    yield env
    yield from vector_layers(env.venv) if isinstance(env, VecEnvWrapper) else ()


def layers_of(env: gym.Env[Any, Any]) -> Iterator[Any]:
    yield env
    yield from layers_of(env.env) if isinstance(env, gym.Wrapper) else ()


def _is_plain_atari(env: gym.Env[Any, Any]) -> bool:
    *wrappers, game = layers = list(layers_of(env))
    return (
        all(type(layer).__module__ in KNOWN_LAYERS for layer in layers)
        and any(type(layer) is AtariWrapper for layer in wrappers)
        and (game._obs_type, game.continuous, game.sound_obs) == ("rgb", False, False)
        and game.render_mode != "human"
    )
