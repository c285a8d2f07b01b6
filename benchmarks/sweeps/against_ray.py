"""The same 40 trials under our early stopping and under Ray Tune's, start-up included."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from cuda_farm.spec.sweep import read_sweep
from cuda_farm.spec.value_types import typed

PROGRAMS = Path(__file__).with_name("programs")
PEERS = Path(sys.prefix, "peers", "sweeps")  # Ray and scikit-learn, from `make benchmark`
SEEDS = range(10)
SWEEP = """\
random: {lr: {log_uniform: [1e-5, 1e-1]}, width: [32, 64, 128, 256]}
samples: 40
minimize: loss
metrics: {loss: 'loss (\\S+)'}
"""


class Outcome(NamedTuple):
    seconds: float
    steps: float
    best: float


def timed(*command: object, folder: Path) -> tuple[float, str]:
    env = os.environ | {"PYTHONPATH": f"{PEERS}{os.pathsep}{PROGRAMS}"}
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(folder)}
    env["XDG_CONFIG_HOME"] = str(folder / "settings")
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    start = time.perf_counter()
    words = list(map(str, command))
    result = subprocess.run(words, env=env, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)
    return time.perf_counter() - start, result.stdout


def ours(program: str, sweep: Path, *options: str) -> Outcome:
    with tempfile.TemporaryDirectory() as name:
        (code := Path(name, "code")).mkdir()  # or this whole repository would be its project
        command = ["cuda-farm", "run", shutil.copy(PROGRAMS / f"{program}.py", code)]
        arguments = ["--local", "-p", f"SweepFile={sweep}", "--output=out", *options]
        seconds, _ = timed(*command, *arguments, folder=Path(name))
        logs = Path(name).glob("out/trials/*/output.log")
        steps = sum(len(re.findall("(?m)^loss", log.read_text())) for log in logs)
        summary = json.loads(Path(name, "out/summary.json").read_text())
        return Outcome(seconds, steps, summary["metrics"]["loss"])


def rays(program: str, sweep: Path) -> Outcome:
    trials = json.dumps([typed(trial.values) for trial in read_sweep(sweep).trials])
    with tempfile.TemporaryDirectory() as name:
        script = Path(__file__).with_name("with_ray.py")
        seconds, output = timed(sys.executable, script, program, trials, name, folder=Path(name))
    return Outcome(seconds, *json.loads(re.findall("(?m)^found (.*)", output)[-1]))


def main(programs: list[str]) -> None:
    for program in programs:
        pairs, gaps, plain = [], [], []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as name:
                sweep = Path(name, "sweep.yaml")
                sweep.write_text(f"{SWEEP}seed: {seed}\nearly_stop: true")
                pairs.append((ours(program, sweep), rays(program, sweep)))
                print(
                    f"{program}, seed {seed}: ours {pairs[-1][0]}, Ray's {pairs[-1][1]}", flush=True
                )
                if program == "sleeper":  # whose trials need no core, so a full sweep is quick
                    sweep.write_text(f"{SWEEP}seed: {seed}")
                    full = ours(program, sweep, "-p", "CoresPerTrial=0.05")
                    gaps.append(pairs[-1][0].best / full.best - 1)
                elif not seed:
                    plain.append(ours(program, sweep, "--env", "CUDA_FARM_PRELOAD=0").seconds)
        own, peer = (
            Outcome(*map(median, zip(*each, strict=True))) for each in zip(*pairs, strict=True)
        )
        print(f"{program}: ours {own}, Ray's {peer}, {own.seconds / peer.seconds:.2f}x")
        ratios = [mine.best / theirs.best for mine, theirs in pairs]
        print(f"Our best loss against Ray's: {', '.join(f'{ratio:.2f}' for ratio in ratios)}")
        if plain:
            print(f"With imports in each trial: {median(plain) / peer.seconds:.2f}x of {plain}")
        if gaps:
            print(f"Above the full sweep's best loss: {', '.join(f'{gap:.1%}' for gap in gaps)}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["sleeper", "digits"])
