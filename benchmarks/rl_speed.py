"""rl_training against stock Stable-Baselines3 and SBX, at equal hyperparameters and interleaved.

Usage: python -m benchmarks.rl_speed [WORD...], to run only the cases whose names hold a word.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

ROUNDS = 3
CORES = len(os.sched_getaffinity(0))
TRAIN = Path(__file__).parents[1] / "job_bundles/rl_training/scripts/train_rl.py"
STOCK = Path(__file__).with_name("stock_sb3.py")
CUDA_FARM = str(Path(sys.executable).with_name("cuda-farm"))
PEERS = Path(sys.prefix, "peers/rl")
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
AT_ONCE = {"learning_starts": 1}  # or the steps with no update would flatter a short run
# SBX's own defaults differ in these.
DQN = zoo("learning_rate=1e-4 target_update_interval=10000") | {
    "policy_kwargs": {"net_arch": [64, 64]}
}
TD3 = AT_ONCE | zoo("learning_rate=1e-3") | {"policy_kwargs": {"net_arch": [400, 300]}}


@dataclass(frozen=True)
class Task:
    algorithm: str
    env: str
    steps: int
    settings: dict[str, Any]


CASES = {
    "PPO, CartPole, defaults": Task("ppo", "CartPole-v1", 8192, {}),
    "PPO, CartPole, Zoo": Task("ppo", "CartPole-v1", 20_480, CARTPOLE),
    "PPO, Pendulum, Zoo": Task("ppo", "Pendulum-v1", 12_288, PENDULUM),
    "PPO, HalfCheetah, normalized": Task("ppo", "HalfCheetah-v5", 6144, {"normalize": True}),
    "PPO, SpaceInvaders, Zoo": Task("ppo", ATARI, 2048, CNN),
    "A2C, CartPole, defaults": Task("a2c", "CartPole-v1", 8000, {}),
    "DQN, CartPole, defaults": Task("dqn", "CartPole-v1", 16_000, DQN),
    "SAC, Pendulum": Task("sac", "Pendulum-v1", 600, AT_ONCE),
    "SAC, Hopper": Task("sac", "Hopper-v5", 600, AT_ONCE),
    "TD3, Pendulum": Task("td3", "Pendulum-v1", 600, TD3),
    "TD3, Hopper": Task("td3", "Hopper-v5", 600, TD3),
}
# Each with a factor for its steps, since both sides are then fast.
SCRIPT_CASES = {
    "PPO, CartPole, defaults": 10,
    "PPO, HalfCheetah, normalized": 3,
    "PPO, SpaceInvaders, Zoo": 1,
    "A2C, CartPole, defaults": 10,
    "DQN, CartPole, defaults": 5,
    "SAC, Pendulum": 1,
}


@dataclass(frozen=True)
class Measured:
    steps_a_second: float
    peak_mib: float


def measure(command: list[object], folder: Path, variables: dict[str, str]) -> Measured:
    env = dict(os.environ) | variables | {"OUTPUT_DIR": str(folder)}
    log = folder / "output.txt"
    with log.open("wb") as output:
        arguments = [sys.executable, *map(str, command)]
        process = psutil.Popen(arguments, env=env, cwd=folder, stdout=output)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
            process.wait(timeout=0.5)
    if not (folder / "metrics.json").exists():
        raise RuntimeError(f"{command[0]} measured nothing. It printed:\n{log.read_text()}")
    speed = json.loads((folder / "metrics.json").read_text())["steps_per_second"]
    return Measured(speed, peak / 2**20)


def stock(task: Task, seed: int, device: str = "cpu", *, threads: int = 1) -> Measured:
    return _peer("stable_baselines3", task, seed, device, {"OMP_NUM_THREADS": str(threads)})


def sbx(task: Task, seed: int) -> Measured:
    return _peer("sbx", task, seed, "cpu", {"PYTHONPATH": str(PEERS)})


def sped_up(task: Task, seed: int) -> float:
    """The steps a second of stock's own script under `--speed-up`."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(STOCK, folder)
        command = [CUDA_FARM, "run", "--local", "--speed-up", "--output", "out", "--"]
        command += [sys.executable, STOCK.name, *_arguments("stable_baselines3", task, seed, "cpu")]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        metrics = json.loads(Path(folder, "out/summary.json").read_text())["metrics"]
    return float(metrics["steps_per_second"])


def _peer(library: str, task: Task, seed: int, device: str, variables: dict[str, str]) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        return measure([STOCK, *_arguments(library, task, seed, device)], Path(folder), variables)


def _arguments(library: str, task: Task, seed: int, device: str) -> list[str]:
    settings = json.dumps(task.settings)
    return [library, task.algorithm, task.env, str(task.steps), str(seed), settings, device]


def ours(task: Task, seed: int, device: str = "cpu") -> Measured:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as checkpoint:
        variables = {
            "CHECKPOINT_DIR": checkpoint,
            "CUDA_FARM_CHECKPOINT_SECONDS": "60",
            "CUDA_FARM_CORES": str(CORES),
            "CUDA_FARM_VALUES": json.dumps(task.settings),
            "SDL_VIDEODRIVER": "dummy",
        }
        words = f"Algorithm={task.algorithm} Env={task.env} Timesteps={task.steps} Seed={seed}"
        words += f" Device={device} EvaluationEpisodes=1"
        return measure([TRAIN, *words.split()], Path(folder), variables)


def compare(name: str, task: Task) -> None:
    """Stock's first round tries one thread and all, and the others use the faster."""
    first = {threads: stock(task, 0, threads=threads) for threads in {1, CORES}}
    threads = max(first, key=lambda each: first[each].steps_a_second)
    # SBX has no A2C, and its PPO has no gSDE or CnnPolicy.
    has_sbx = task.algorithm != "a2c" and not task.settings.keys() & {"use_sde", "policy"}
    runs: dict[str, list[Measured]] = {"stock": [first[threads]], "ours": [], "SBX": []}
    for seed in range(ROUNDS):
        runs["stock"] += [stock(task, seed, threads=threads)] if seed else []
        runs["ours"] += [ours(task, seed)]
        runs["SBX"] += [sbx(task, seed)] if has_sbx else []
    speeds, peaks = (
        {who: statistics.median(getattr(m, what) for m in own) for who, own in runs.items() if own}
        for what in ("steps_a_second", "peak_mib")
    )
    listed = ", ".join(f"{who} {speed:,.0f}" for who, speed in speeds.items())
    print(
        f"{name}: {listed} steps/s, {speeds['ours'] / speeds['stock']:.2f}x; {peaks['stock']:.0f} "
        f"and {peaks['ours']:.0f} MiB, {peaks['ours'] / peaks['stock']:.2f}x",
        flush=True,
    )


def compare_script(name: str, task: Task) -> None:
    pairs = [(sped_up(task, seed), ours(task, seed).steps_a_second) for seed in range(ROUNDS)]
    low, *_, high = ratios = sorted(script / bundle for script, bundle in pairs)
    print(f"{name}, --speed-up: {statistics.median(ratios):.2f}x ({low:.2f} to {high:.2f}) ours")


def compare_sweep(steps: int = 6144) -> None:
    """Whole commands, so ours also pays for its evaluation, clips, checkpoints and report."""
    with tempfile.TemporaryDirectory() as folder:
        grid = {name: [value] for name, value in CNN.items()} | {"seed": [0, 1, 2, 3]}
        Path(folder, "sweep.yaml").write_text(json.dumps({"grid": grid}))
        words = (
            f"Env={ATARI} Timesteps={steps} Device=cpu EvaluationEpisodes=1 SweepFile=sweep.yaml"
        )
        command = [CUDA_FARM, "run", "rl_training", "--local"]
        command += [part for word in words.split() for part in ("-p", word)]
        started = time.perf_counter()
        for seed in (0, 1):
            stock(Task("ppo", ATARI, steps, CNN), seed, threads=CORES)
        before = time.perf_counter()
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        packed = time.perf_counter() - before
        for seed in (2, 3):
            stock(Task("ppo", ATARI, steps, CNN), seed, threads=CORES)
        in_turn = time.perf_counter() - started - packed
    print(
        f"SpaceInvaders, sweep of four: {in_turn:.0f} s in turn and {packed:.0f} s packed, "
        f"{in_turn / packed:.2f}x"
    )


if __name__ == "__main__":
    words = sys.argv[1:] or [""]
    for case, task in CASES.items():
        if any(word in case for word in words):
            compare(case, task)
    for case, factor in SCRIPT_CASES.items():
        if any(word in f"{case} speed-up" for word in words):
            compare_script(case, replace(CASES[case], steps=factor * CASES[case].steps))
    if any(word in "sweep" for word in words):
        compare_sweep()
