"""rl_training against stock Stable-Baselines3 on the same GPU, at equal hyperparameters.

Usage: python -m benchmarks.rl_gpu. Without a GPU it measures nothing, and says so.
"""

import importlib.util
import statistics
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.rl_speed import ATARI, CNN, Task, ours, stock

ROUNDS = 3


@dataclass(frozen=True, kw_only=True)
class Case:
    env: str
    steps: int
    settings: dict[str, Any]
    device: str  # ours; stock is on the GPU, which is its default where there is one
    algorithm: str = "ppo"


WIDE = {"n_envs": 8, "n_steps": 256, "batch_size": 512, "policy_kwargs": {"net_arch": [1024, 1024]}}
CASES = {
    "atari": Case(env=ATARI, steps=10_240, settings=CNN, device="cuda"),
    "sac": Case(algorithm="sac", env="HalfCheetah-v5", steps=3000, settings={}, device="cuda"),
    "wide": Case(env="Pendulum-v1", steps=32_768, settings=WIDE, device="cuda"),
    # What a user gets from each with no settings. Ours should choose the CPU.
    "defaults": Case(env="CartPole-v1", steps=6144, settings={}, device="auto"),
}


def why_skipped(name: str) -> str:
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
    if CASES[name].env == ATARI and not importlib.util.find_spec("cv2"):
        return "OpenCV isn't installed"
    return ""


def compare(case: Case, *, stock_device: str = "cuda", rounds: int = ROUNDS) -> str:
    """Training alone, in interleaved rounds. Each side pays for its own first CUDA calls."""
    task = Task(case.algorithm, case.env, case.steps, case.settings)
    pairs = [
        [
            run(task, seed, device).steps_a_second
            for run, device in ((stock, stock_device), (ours, case.device))
        ]
        for seed in range(rounds)
    ]
    theirs, mine = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = sorted(second / first for first, second in pairs)
    return (
        f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f}): stock on "
        f"{stock_device} {theirs:,.0f} steps/s, ours with Device={case.device} {mine:,.0f}"
    )


if __name__ == "__main__":
    for name, case in CASES.items():
        reason = why_skipped(name)
        print(f"{name}: {f'skipped, as {reason}' if reason else compare(case)}", flush=True)
