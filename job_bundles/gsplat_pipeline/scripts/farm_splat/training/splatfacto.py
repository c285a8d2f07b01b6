"""Trains with nerfstudio's commands, on the same cameras and in the same coordinates."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from cuda_farm.worker.errors import FarmError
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


def train_splatfacto(dataset: Path, checkpoint: Path, *, steps: int) -> Path:
    """Returns the exported file, in a temporary folder."""
    if not shutil.which("ns-train"):
        raise FarmError("ns-train isn't installed. `cuda-farm build nerfstudio` makes its package.")
    saved = sorted((checkpoint / RUN).glob("nerfstudio_models/step-*.ckpt"))
    done = int(saved[-1].stem.removeprefix("step-")) + 1 if saved else 0
    config = checkpoint / RUN / "config.yml"
    if done:
        print(f"Continuing from step {done:,}.")
    _run(train_command(dataset, checkpoint, steps=steps, done=done))
    folder = Path(tempfile.mkdtemp(dir=checkpoint.parent))
    _run(["ns-export", "gaussian-splat", f"--load-config={config}", f"--output-dir={folder}"])
    return folder / SPLAT


def _run(command: list[str]) -> None:
    if code := subprocess.call(command, stdin=subprocess.DEVNULL):
        raise FarmError(f"{command[0]} exited with code {code}. Its reason is in the log.")
