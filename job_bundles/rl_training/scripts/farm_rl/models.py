"""Turns hyperparameters into a Stable-Baselines3 model, or says why they don't suit."""

import os
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from cuda_farm.worker.fast_sb3 import STAND_INS
from cuda_farm.worker.program import FarmError, size_text, suggestion
from farm_rl.classes import check_arguments, find_class, with_classes
from farm_rl.graphs.off_policy import GraphDQN, GraphSAC, GraphTD3
from farm_rl.graphs.on_policy import GraphA2C, GraphPPO
from farm_rl.hyperparameters import OF_THE_ZOO, Linear
from farm_rl.request import Request

STOCK: dict[str, Any] = {"ppo": PPO, "a2c": A2C, "dqn": DQN, "sac": SAC, "td3": TD3}
FAST = {name: STAND_INS[kind] for name, kind in STOCK.items()}
GRAPHS = dict(zip(STOCK, (GraphPPO, GraphA2C, GraphDQN, GraphSAC, GraphTD3), strict=True))
_ANY_ACTIONS = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)
_ACTIONS: dict[str, tuple[type, ...]] = {
    "ppo": _ANY_ACTIONS,
    "a2c": _ANY_ACTIONS,
    "dqn": (spaces.Discrete,),
    "sac": (spaces.Box,),
    "td3": (spaces.Box,),
}
_DEFAULT_BUFFER_SIZE = 1_000_000


def why_stock(request: Request, device: str) -> str:
    """A model may find another reason in its own settings."""
    if "callback" in request.hyperparameters:
        return "takes no callback"  # which would expect to be called at every step
    return request.why_no_graphs if device == "cuda" else ""


def class_of(request: Request, device: str) -> Any:
    fast = GRAPHS if device == "cuda" else FAST
    return (STOCK if why_stock(request, device) else fast)[request.algorithm]


def build_model(request: Request, env: VecEnv, device: str, **changes: Any) -> BaseAlgorithm:
    arguments = model_arguments(request, env) | changes
    try:
        model: BaseAlgorithm = class_of(request, device)(
            env=env, seed=request.seed, device=device, **arguments
        )
    except (AssertionError, ValueError) as error:  # how it refuses a combination of settings
        raise FarmError(f"Stable-Baselines3 refuses these hyperparameters: {error}") from None
    return model


def check_fit(request: Request, env: VecEnv) -> None:
    actions = env.action_space
    if not isinstance(actions, _ACTIONS[request.algorithm]):
        others = [name for name, kinds in _ACTIONS.items() if isinstance(actions, kinds)]
        kind = {spaces.Box: "continuous", spaces.Discrete: "discrete"}.get(type(actions), actions)
        advice = f"Use {', '.join(others)}." if others else "Flatten them with an env_wrapper."
        raise FarmError(
            f"Algorithm = {request.algorithm}: doesn't suit {request.env}, whose actions are "
            f"{kind}. {advice}"
        )
    observations, settings = env.observation_space, request.hyperparameters
    _check_layers(request.algorithm, settings.get("policy_kwargs", {}).get("net_arch"))
    if request.algorithm in ("dqn", "sac", "td3") and isinstance(observations, spaces.Box):
        rows = min(settings.get("buffer_size", _DEFAULT_BUFFER_SIZE), request.timesteps)
        size = rows * observations.low.nbytes * (1 if settings.get("optimize_memory_usage") else 2)
        if size > (ram := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
            raise FarmError(
                f"The replay buffer would grow to {size_text(size)}, and this host has "
                f"{size_text(ram)} of RAM. Lower buffer_size, or raise the fleet's min_ram_gib."
            )
    model_arguments(request, env)


def model_arguments(request: Request, env: VecEnv) -> dict[str, Any]:
    settings = request.hyperparameters
    arguments = {
        # Its own class, so that the saved model needs nothing of ours.
        name: LinearSchedule(value.start, 0.0, 1.0) if isinstance(value, Linear) else value
        for name, value in settings.items()
        if name not in OF_THE_ZOO and not name.startswith("noise_")
    }
    arguments["policy"] = policy = _policy(request, env.observation_space)
    if "policy_kwargs" in settings:
        check_arguments("policy_kwargs", settings["policy_kwargs"], policy)
        arguments["policy_kwargs"] = with_classes(settings["policy_kwargs"])
    if name := settings.get("replay_buffer_class"):
        arguments["replay_buffer_class"] = find_class("replay_buffer_class", name, ReplayBuffer)
    if "noise_type" in settings:
        if "noise_std" not in settings:
            raise FarmError("noise_type needs noise_std. Add `noise_std: 0.1`.")
        is_normal = settings["noise_type"] == "normal"
        noise = NormalActionNoise if is_normal else OrnsteinUhlenbeckActionNoise
        zeros = np.zeros(env.action_space.shape or ())
        arguments["action_noise"] = noise(zeros, zeros + settings["noise_std"])
    return arguments


def _check_layers(algorithm: str, layers: Any) -> None:
    """Stable-Baselines3 gives a misspelt network no hidden layer, and says nothing."""
    networks = {"ppo": ["pi", "vf"], "a2c": ["pi", "vf"], "dqn": []}.get(algorithm, ["pi", "qf"])
    is_old_form = "vf" in networks and isinstance(layers, list) and len(layers) == 1
    layers = layers[0] if is_old_form and isinstance(layers[0], dict) else layers
    has_each = isinstance(layers, dict) and networks and sorted(layers) == networks
    for sizes in layers.values() if has_each else [[] if layers is None else layers]:
        if not isinstance(sizes, list | tuple) or not all(type(n) is int and n > 0 for n in sizes):
            each = f", or dict({networks[0]}=[64], {networks[1]}=[64])" if networks else ""
            raise FarmError(f"net_arch = {layers}: for {algorithm}, write it like [64, 64]{each}.")


def _policy(request: Request, observations: spaces.Space[Any]) -> Any:
    usual = "CnnPolicy" if is_image_space(observations) else "MlpPolicy"
    usual = "MultiInputPolicy" if isinstance(observations, spaces.Dict) else usual
    name = request.hyperparameters.get("policy", usual)
    if "." in name:
        return find_class("policy", name, BasePolicy)
    aliases = STOCK[request.algorithm].policy_aliases
    alias = next((alias for alias in aliases if alias.lower() == name.lower()), None)
    if alias is None:
        raise FarmError(f"policy = {name}: unknown. {suggestion(name, aliases)}")
    if alias != usual and "MultiInputPolicy" in (alias, usual):
        raise FarmError(f"policy = {name}: doesn't suit {request.env}'s observations. Use {usual}.")
    return aliases[alias]
