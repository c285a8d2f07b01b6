"""rl_training against stock Stable-Baselines3, at equal hyperparameters and interleaved.

Usage: python -m benchmarks.rl_speed [WORD...], to run only the cases whose names hold a word.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from cuda_farm.project import shipped_project

ROUNDS = 3
TRAIN = shipped_project() / "job_bundles/rl_training/scripts/train_rl.py"
STOCK = Path(__file__).with_name("stock_sb3.py")
ATARI = "SpaceInvadersNoFrameskip-v4"


def zoo(text: str) -> dict[str, Any]:
    """The settings that RL Baselines3 Zoo publishes for a task, as NAME=VALUE words."""
    pairs = (word.split("=") for word in text.split())
    return {name: value if value[0] in "lC" else json.loads(value) for name, value in pairs}


CARTPOLE = zoo(
    "n_envs=8 n_steps=32 batch_size=256 gae_lambda=0.8 gamma=0.98 n_epochs=20 "
    "learning_rate=lin_0.001 clip_range=lin_0.2"
)
PENDULUM = zoo("n_envs=4 n_steps=1024 gamma=0.9 learning_rate=1e-3 use_sde=true sde_sample_freq=4")
CNN = zoo(
    "policy=CnnPolicy n_envs=8 n_steps=128 n_epochs=4 batch_size=256 learning_rate=lin_2.5e-4 "
    "clip_range=lin_0.1 ent_coef=0.01"
)
CASES = {
    "CartPole, defaults": ("CartPole-v1", 10_240, {}, 10),
    "CartPole, Zoo": ("CartPole-v1", 20_480, CARTPOLE, 10),
    "Pendulum, defaults": ("Pendulum-v1", 10_240, {}, 6),
    "Pendulum, Zoo": ("Pendulum-v1", 12_288, PENDULUM, 6),
    "HalfCheetah, normalized": ("HalfCheetah-v5", 8192, {"normalize": True}, 3),
    "SpaceInvaders, Zoo": (ATARI, 2048, CNN, 1),
}


@dataclass(frozen=True)
class Measured:
    steps_a_second: float
    peak_mib: float


def measure(command: list[object], folder: Path, variables: dict[str, str]) -> Measured:
    env = dict(os.environ) | variables | {"OUTPUT_DIR": str(folder)}
    process = psutil.Popen(
        [sys.executable, *map(str, command)], env=env, cwd=folder, stdout=subprocess.DEVNULL
    )
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
            process.wait(timeout=0.5)
    speed = json.loads((folder / "metrics.json").read_text())["steps_per_second"]
    return Measured(speed, peak / 2**20)


def stock(env: str, steps: int, settings: dict[str, Any], seed: int) -> Measured:
    # Small networks are quickest on one thread, so stock gets that too.
    threads = {} if env == ATARI else {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        return measure([STOCK, env, steps, seed, json.dumps(settings)], Path(folder), threads)


def ours(env: str, steps: int, settings: dict[str, Any], seed: int) -> Measured:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as checkpoint:
        variables = {
            "CHECKPOINT_DIR": checkpoint,
            "CUDA_FARM_CHECKPOINT_SECONDS": "60",
            "CUDA_FARM_CORES": str(len(os.sched_getaffinity(0))),
            "CUDA_FARM_VALUES": json.dumps(settings),
            "SDL_VIDEODRIVER": "dummy",
        }
        words = f"Algorithm=ppo Env={env} Timesteps={steps} Seed={seed} Device=cpu"
        return measure([TRAIN, *words.split(), "EvaluationEpisodes=1"], Path(folder), variables)


def compare(name: str, env: str, steps: int, settings: dict[str, Any], target: float) -> None:
    rounds = [[run(env, steps, settings, seed) for run in (stock, ours)] for seed in range(ROUNDS)]
    speeds, peaks = (
        [statistics.median(getattr(row[side], what) for row in rounds) for side in (0, 1)]
        for what in ("steps_a_second", "peak_mib")
    )
    print(
        f"{name}: {speeds[0]:,.0f} and {speeds[1]:,.0f} steps/s, {speeds[1] / speeds[0]:.2f}x "
        f"(target {target}x); {peaks[0]:.0f} and {peaks[1]:.0f} MiB, {peaks[1] / peaks[0]:.2f}x "
        "(target 1.2x)",
        flush=True,
    )


def compare_sweep(steps: int = 6144) -> None:
    """Whole commands, so ours also pays for its evaluation, clips, checkpoints and report."""
    with tempfile.TemporaryDirectory() as folder:
        grid = {name: [value] for name, value in CNN.items()} | {"seed": [0, 1, 2, 3]}
        Path(folder, "sweep.yaml").write_text(json.dumps({"grid": grid}))
        words = (
            f"Env={ATARI} Timesteps={steps} Device=cpu EvaluationEpisodes=1 SweepFile=sweep.yaml"
        )
        command = [
            str(Path(sys.executable).with_name("cuda-farm")),
            "run",
            "rl_training",
            "--local",
        ]
        command += [part for word in words.split() for part in ("-p", word)]
        started = time.perf_counter()
        for seed in (0, 1):
            stock(ATARI, steps, CNN, seed)
        before = time.perf_counter()
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        packed = time.perf_counter() - before
        for seed in (2, 3):
            stock(ATARI, steps, CNN, seed)
        in_turn = time.perf_counter() - started - packed
    print(
        f"SpaceInvaders, sweep of four: {in_turn:.0f} s in turn and {packed:.0f} s packed, "
        f"{in_turn / packed:.2f}x (target 1.4x)"
    )


if __name__ == "__main__":
    words = sys.argv[1:] or [""]
    for case, details in CASES.items():
        if any(word in case for word in words):
            compare(case, *details)
    if any(word in "sweep" for word in words):
        compare_sweep()
