"""Atari steps a second with random actions, and so with learning left out.

Usage: python -m benchmarks.atari [GAME...]
"""

import importlib
import os
import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecTransposeImage,
)

from cuda_farm.worker.hooks.fast_sb3.atari import speed_up_atari

TURNS, STEPS_A_TURN = 40, 640
CORES = len(os.sched_getaffinity(0))
PEERS = Path(sys.prefix, "peers/rl")


def stock(game: str, count: int, kind: Any = DummyVecEnv) -> Any:
    options = {"start_method": "fork"} if kind is SubprocVecEnv else {}
    name = f"ale_py:{game}NoFrameskip-v4"
    env = make_atari_env(name, count, seed=0, vec_env_cls=kind, vec_env_kwargs=options)
    return VecTransposeImage(VecFrameStack(env, 4))


def ours(game: str, count: int) -> Any:
    speed_up_atari(env := stock(game, count), cores=CORES)
    return env


def envpools(game: str, count: int) -> Any:
    envpool = importlib.import_module("envpool")

    options = {"episodic_life": True, "reward_clip": True, "seed": 0}
    return envpool.make(f"{game}-v5", env_type="gymnasium", num_envs=count, **options)


def speeds(envs: dict[str, Any], count: int, *, turns: int) -> dict[str, float]:
    """They take many short turns, since a shared machine's speed drifts."""
    seconds, random = dict.fromkeys(envs, 0.0), np.random.default_rng(0)
    for env in envs.values():
        env.reset()
    for _ in range(turns):
        actions = random.integers(env.action_space.n, size=(STEPS_A_TURN // count, count))
        for name, env in envs.items():
            started = time.perf_counter()
            for row in actions:
                env.step(row)
            seconds[name] += time.perf_counter() - started
    return {name: turns * actions.size / spent for name, spent in seconds.items()}


def compare(game: str, count: int, *, turns: int = TURNS) -> str:
    makers: dict[str, Any] = {
        "ours": ours,
        "DummyVecEnv": stock,
        "SubprocVecEnv": partial(stock, kind=SubprocVecEnv),
    }
    makers |= {"EnvPool": envpools} if (PEERS / "envpool").exists() else {}
    with ExitStack() as stack:
        envs = {
            name: stack.enter_context(closing(make(game, count))) for name, make in makers.items()
        }
        found = speeds(envs, count, turns=turns)
    mine = found.pop("ours")
    peers = ", ".join(f"{mine / each:.2f}x {name}'s {each:,.0f}" for name, each in found.items())
    return f"{game}, {count} environments on {CORES} cores: {mine:,.0f} steps/s, {peers}"


if __name__ == "__main__":
    sys.path.append(str(PEERS))
    for game in sys.argv[1:] or ["Breakout", "SpaceInvaders", "Enduro"]:
        for count in (8, 32):
            print(compare(game, count), flush=True)
