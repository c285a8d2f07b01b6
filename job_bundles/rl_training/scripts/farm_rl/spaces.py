"""Gives an environment the spaces that Stable-Baselines3 takes, and converts at each step."""

import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation

from cuda_farm.worker.program import FarmError

Env = gym.Env[Any, Any]
Space = spaces.Space[Any]
_CHOICES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def adapted(env: Env) -> Env:
    """An environment that it takes as it is, is returned as it is."""
    return _with_plain_actions(_with_plain_observations(env))


def _with_plain_observations(env: Env) -> Env:
    space = env.observation_space
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {}
    if all(map(_is_plain, parts.values() or [space])):
        return env
    if not space.is_np_flattenable:
        raise FarmError(
            f"The observations, {space}, have no fixed size. Add an env_wrapper that pads them."
        )
    if not parts:
        return TransformObservation(
            env, lambda o: spaces.flatten(space, o), spaces.flatten_space(space)
        )
    odd = {name: part for name, part in parts.items() if not _is_plain(part)}  # images stay images
    return TransformObservation(
        env,
        lambda o: {**o, **{name: spaces.flatten(part, o[name]) for name, part in odd.items()}},
        spaces.Dict(parts | {name: spaces.flatten_space(part) for name, part in odd.items()}),
    )


def _with_plain_actions(env: Env) -> Env:
    space = env.action_space
    leaves = list(_leaves(space))
    plain: Space
    if all(isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f" for leaf in leaves):
        plain = (
            space if isinstance(space, spaces.Box) and space.shape else spaces.flatten_space(space)
        )
        if not (isinstance(plain, spaces.Box) and plain.is_bounded()):
            raise FarmError(
                f"The actions, {space}, have no bounds. Give the Box a finite low and high."
            )
        if plain is space:
            return env
        return TransformAction(env, lambda action: spaces.unflatten(space, action), plain)
    if isinstance(space, spaces.Box):  # of whole numbers
        plain = spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
        return TransformAction(env, lambda action: np.rint(action).astype(space.dtype), plain)
    if _is_plain(space):
        return env
    if not all(isinstance(leaf, _CHOICES) for leaf in leaves):
        raise FarmError(
            f"The actions, {space}, aren't all discrete or all continuous, which every algorithm "
            "here needs. Add an env_wrapper that makes them so."
        )
    counts = np.concatenate([np.ravel(_counts(leaf)) for leaf in leaves])
    plain = spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)
    return TransformAction(env, lambda action: _rebuilt(space, iter(np.ravel(action))), plain)


def _is_plain(space: Space) -> bool:
    if isinstance(space, _CHOICES):
        return len(space.shape or ()) <= 1 and not np.any(getattr(space, "start", 0))
    return isinstance(space, spaces.Box) and bool(space.shape)


def _leaves(space: Space) -> Iterator[Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(part)
    else:
        yield space


def _counts(space: Any) -> Any:
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2)
    return space.n if isinstance(space, spaces.Discrete) else space.nvec


def _rebuilt(space: Any, choices: Iterator[int]) -> Any:
    """The action of `space` for those choices, each of which counts from 0."""
    if isinstance(space, spaces.Dict):
        return {name: _rebuilt(part, choices) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_rebuilt(part, choices) for part in space)
    own = np.fromiter(itertools.islice(choices, np.size(_counts(space))), np.int64)
    return (own.reshape(space.shape) + getattr(space, "start", 0)).astype(space.dtype)[()]
