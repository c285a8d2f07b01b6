"""Plays the trained agent: to choose a model, for its score, and for a short clip."""

import copy
import multiprocessing
import sys
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from farm_rl.environments import Environments
from farm_rl.generators import generators_of, restore_generators
from farm_rl.registry import is_atari

# Far from each other, and from the training seeds, which count up from Seed.
CHOOSING_SEED, SCORING_SEED = 2**31, 2**31 + 2**30
CLIP_FRAMES, CLIP_PIXELS, CLIP_FPS = 150, 360, 25
CLIP_TIMEOUT_SECONDS = 60


class _Player:
    """Acts as the model does, in NumPy where it can: PyTorch takes longer than a cheap step."""

    def __init__(self, model: BaseAlgorithm, on_step: Callable[[], None]) -> None:
        self._model, self._on_step = model, on_step
        self._greedy_action = getattr(model, "greedy_action", None)

    def predict(self, observation: Any, *, deterministic: bool, **_: Any) -> tuple[Any, Any]:
        self._on_step()
        if deterministic and self._greedy_action:
            return self._greedy_action(observation), None
        return self._model.predict(observation, deterministic=deterministic)


def try_out(
    model: BaseAlgorithm, environments: Environments, episodes: int, on_step: Callable[[], None]
) -> float:
    """The mean return on the episodes that choose a model. Training goes on as it would have."""
    generators = generators_of(model)
    try:
        with closing(_playground(model, environments, CHOOSING_SEED)) as env:
            return _play(_Player(model, on_step), env, environments, episodes)[0]
    finally:
        restore_generators(model, generators)


def evaluate(
    model: BaseAlgorithm, environments: Environments, episodes: int
) -> tuple[float, float]:
    """On other episodes than `try_out`, where the chosen model may have been lucky."""
    with closing(_playground(model, environments, SCORING_SEED)) as env:
        return _play(model, env, environments, episodes)


def record_clip(model: BaseAlgorithm, environments: Environments, path: Path) -> bool:
    """In a process of its own, since a renderer with no display may abort or hang."""
    model.policy.to("cpu")
    recorder = multiprocessing.get_context("fork").Process(
        target=_record, args=(model, environments, path)
    )
    recorder.start()
    recorder.join(CLIP_TIMEOUT_SECONDS)
    recorder.kill()
    recorder.join()
    if recorder.exitcode:
        path.unlink(missing_ok=True)
    return path.exists()


def _is_greedy(environments: Environments) -> bool:
    return not is_atari(environments.spec)  # where a greedy agent may never press fire


def _play(
    player: Any, env: VecEnv, environments: Environments, episodes: int
) -> tuple[float, float]:
    """The mean and deviation of whole episodes' returns, neither normalized nor clipped."""
    returns, _ = evaluate_policy(
        player, env, episodes, deterministic=_is_greedy(environments), return_episode_rewards=True
    )
    return float(np.mean(returns)), float(np.std(returns))


def _playground(
    model: BaseAlgorithm, environments: Environments, seed: int, **arguments: Any
) -> VecEnv:
    env = environments.for_evaluation(**arguments)
    if trained := model.get_vec_normalize_env():
        frozen: VecNormalize = copy.deepcopy(trained)
        frozen.set_venv(env)
        frozen.training = frozen.norm_reward = False
        env = frozen
    env.seed(((model.seed or 0) + seed) % 2**32)
    return env


def _record(model: BaseAlgorithm, environments: Environments, path: Path) -> None:
    torch.set_num_threads(1)  # the parent's thread pool didn't come along
    try:
        frames, seconds = _frames(model, environments)
        frames[0].save(
            path, save_all=True, append_images=frames[1:], duration=seconds * 1e3, loop=0
        )
    except Exception as error:
        if isinstance(error, NotImplementedError) or "render_mode" in str(error):
            print("No clip: the environment doesn't render pictures.")
            return
        print(f"No clip, as rendering failed: {error}")
        sys.exit(1)


def _frames(model: BaseAlgorithm, environments: Environments) -> tuple[list[Any], float]:
    from PIL import Image

    warnings.simplefilter("ignore")  # that it has no such render mode
    env = _playground(model, environments, SCORING_SEED, render_mode="rgb_array")
    steps_a_second = env.get_attr("metadata")[0].get("render_fps") or CLIP_FPS
    steps_a_second = 15 if is_atari(environments.spec) else steps_a_second  # four frames a step
    stride = max(1, round(steps_a_second / CLIP_FPS))
    observation: Any = env.reset()
    frames = []
    for step in range(CLIP_FRAMES * stride):
        if step % stride == 0:
            if (picture := env.get_images()[0]) is None:
                raise NotImplementedError
            frame = Image.fromarray(picture)
            frame.thumbnail((CLIP_PIXELS, CLIP_PIXELS), Image.Resampling.BOX)
            frames.append(frame.quantize(64, Image.Quantize.FASTOCTREE))
        action, _ = model.predict(observation, deterministic=_is_greedy(environments))
        observation = env.step(action)[0]
    return frames, stride / steps_a_second
