"""Trains with nerfstudio's commands, on the same cameras and in the same coordinates."""

import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core.errors import FarmError
from farm_splat.layout import SPLAT

RUN = Path("nerfstudio/splatfacto/run")  # under --output-dir
STEPS_BETWEEN_SAVES = 1000


def train_command(dataset: Path, checkpoint: Path, *, steps: int, done: int) -> list[str]:
    training = {
        "output-dir": checkpoint,
        "experiment-name": RUN.parts[0],
        "timestamp": RUN.name,
        # Counted from where it resumes. Even a finished run takes a step, which writes this
        # worker's paths in the configuration.
        "max-num-iterations": max(1, steps - done),
        # Its schedules are for 30,000 steps.
        "pipeline.model.resolution-schedule": max(1, steps // 10),
        "pipeline.model.stop-split-at": steps // 2,
        "optimizers.means.scheduler.max-steps": steps,
        "steps-per-save": STEPS_BETWEEN_SAVES,
        # Its own viewer would listen on every interface, and keep the job from ending.
        "vis": "tensorboard",
        "steps-per-eval-image": 0,
        "steps-per-eval-all-images": 0,
        "logging.steps-per-log": 500,
        "logging.local-writer.max-log-size": 0,
        "pipeline.model.background-color": "black",
    } | ({"load-dir": checkpoint / RUN / "nerfstudio_models"} if done else {})
    data = {
        "data": dataset,
        "colmap-path": "sparse/0",
        "downscale-factor": 1,
        "orientation-method": "none",
        "center-method": "none",
        "auto-scale-poses": False,
        "assume-colmap-world-coordinate-convention": False,
    }
    own, parser = ([f"--{k}={v}" for k, v in part.items()] for part in (training, data))
    return ["ns-train", "splatfacto", *own, "colmap", *parser]


class Export(NamedTuple):
    file: Path  # in a temporary folder
    steps: int
    is_finished: bool


def train_splatfacto(dataset: Path, checkpoint: Path, *, steps: int) -> Export:
    """SIGTERM stops the training, and its latest checkpoint is exported."""
    if not shutil.which("ns-train"):
        raise FarmError("ns-train isn't installed. `cuda-farm build nerfstudio` makes its package.")
    if done := _steps_saved(checkpoint):
        print(f"Continuing from step {done:,}.")
    is_finished = _run_until_stopped(train_command(dataset, checkpoint, steps=steps, done=done))
    if not is_finished:
        if not (steps := _steps_saved(checkpoint)):
            print(f"Stopped before the first checkpoint, at step {STEPS_BETWEEN_SAVES:,}.")
            sys.exit(128 + signal.SIGTERM)
        print(f"Stopped. Exporting the checkpoint of step {steps:,}.")
    config, folder = checkpoint / RUN / "config.yml", Path(tempfile.mkdtemp(dir=checkpoint.parent))
    export = ["ns-export", "gaussian-splat", f"--load-config={config}", f"--output-dir={folder}"]
    _check(export, subprocess.call(export, stdin=subprocess.DEVNULL))
    return Export(folder / SPLAT, steps, is_finished)


def _steps_saved(checkpoint: Path) -> int:
    """Removes a save that was cut short. nerfstudio keeps the one before until it has ended."""
    for file in sorted((checkpoint / RUN).glob("nerfstudio_models/step-*.ckpt"), reverse=True):
        if zipfile.is_zipfile(file):
            return int(file.stem.removeprefix("step-")) + 1
        file.unlink()
    return 0


def _run_until_stopped(command: list[str]) -> bool:
    """Says whether it finished. After one SIGTERM, we and the export ignore any other."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:

        def stop(*_: object) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            process.terminate()

        signal.signal(signal.SIGTERM, stop)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
        return False
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _check(command, process.returncode)
    return True


def _check(command: list[str], code: int) -> None:
    if code:
        raise FarmError(f"{command[0]} exited with code {code}. Its reason is in the log.")
