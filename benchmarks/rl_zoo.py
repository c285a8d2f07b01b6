"""Which of RL Baselines3 Zoo's entries take the CPU's fast path, and what it learns with them.

Usage: python -m benchmarks.rl_zoo [ALGORITHM:ENV...]. Each of those is trained with three seeds.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from benchmarks.rl_speed import CORES, PEERS, TRAIN
from cuda_farm.core.errors import FarmError

FILES = PEERS / "rl_zoo3/hyperparams"
FAMILIES = ("classic_control", "mujoco")


def print_coverage() -> None:
    sys.path.insert(0, str(TRAIN.parent))
    import gymnasium

    from farm_rl.environments import Environments
    from farm_rl.models import STOCK, build_model
    from farm_rl.request import read_request

    specs = {spec.name: spec for spec in gymnasium.registry.values() if not spec.namespace}
    outcomes: Counter[str] = Counter()
    for algorithm in STOCK:
        file = FILES / f"{algorithm}.yml"
        for entry in yaml.safe_load(file.read_bytes()):
            spec = specs.get(entry.rpartition("-")[0])
            if not (spec and any(family in str(spec.entry_point) for family in FAMILIES)):
                continue
            given = {"Algorithm": algorithm, "Env": entry, "Hyperparameters": str(file)}
            given |= {"Timesteps": "0", "Seed": "0", "Device": "cpu", "EvaluationEpisodes": "1"}
            try:
                request = read_request(given, {})
                env = Environments(spec, request.hyperparameters).for_training()
                why = build_model(request, env, "cpu").why_stock
            except FarmError as error:
                why = str(error)
            outcomes[why and f"{algorithm} on {entry}: {why}"] += 1
    print(f"{outcomes.pop('')} entries take the fast path.", *outcomes, sep="\n")


def final_return(algorithm: str, env: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as checkpoint:
        variables = {"OUTPUT_DIR": folder, "CHECKPOINT_DIR": checkpoint, "CUDA_FARM_CORES": "1"}
        variables |= {"CUDA_FARM_CHECKPOINT_SECONDS": "600", "CUDA_FARM_VALUES": "{}"}
        words = [f"Algorithm={algorithm}", f"Env={env}", f"Seed={seed}", "Timesteps=0"]
        words += [f"Hyperparameters={FILES / algorithm}.yml", "Device=cpu", "EvaluationEpisodes=50"]
        command = [sys.executable, str(TRAIN), *words]
        subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
        return float(json.loads(Path(folder, "metrics.json").read_text())["mean_reward"])


def main(tasks: list[str]) -> None:
    print_coverage()
    with ThreadPoolExecutor(CORES) as pool:
        runs = {
            task: [pool.submit(final_return, task[:3], task[4:], seed) for seed in range(3)]
            for task in tasks
        }
        for task, seeds in runs.items():
            returns = [round(each.result()) for each in seeds]
            print(f"{task}: {returns}, median {statistics.median(returns)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
