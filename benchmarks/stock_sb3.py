"""The peers of rl_speed.py: training as one would write it with Stable-Baselines3 or SBX alone.

Usage: stock_sb3.py LIBRARY ALGORITHM ENV STEPS SEED HYPERPARAMETERS_JSON DEVICE
It writes metrics.json in OUTPUT_DIR.
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize


def main(
    library: str,
    algorithm: str,
    env_id: str,
    steps: str,
    seed: str,
    hyperparameters: str,
    device: str,
) -> None:
    settings: dict[str, Any] = {
        name: LinearSchedule(float(value[4:]), 0, 1) if str(value).startswith("lin_") else value
        for name, value in json.loads(hyperparameters).items()
    }
    count, policy = settings.pop("n_envs", 1), settings.pop("policy", "MlpPolicy")
    env: VecEnv
    if policy == "CnnPolicy":
        env = VecFrameStack(make_atari_env(f"ale_py:{env_id}", count), 4)
    else:
        env = make_vec_env(env_id, count)
    env = VecNormalize(env) if settings.pop("normalize", False) else env
    kind = getattr(importlib.import_module(library), algorithm.upper())
    model = kind(policy, env, seed=int(seed), device=device, **settings)
    if model.device.type != device:  # it falls back to the CPU in silence
        sys.exit(f"Stable-Baselines3 chose {model.device}, not {device}.")
    if library == "sbx":  # its compilation isn't counted
        model.learn(200)
    started, before = time.perf_counter(), model.num_timesteps
    model.learn(int(steps), reset_num_timesteps=False)
    speed = (model.num_timesteps - before) / (time.perf_counter() - started)
    Path(os.environ["OUTPUT_DIR"], "metrics.json").write_text(
        json.dumps({"steps_per_second": speed})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
