"""The Train step from start to end."""

import math
import shutil
import signal
import sys
from pathlib import Path

import torch

from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import place, scan
from cuda_farm.worker import program
from farm_splat import scene
from farm_splat.capture.source import fingerprint
from farm_splat.layout import DATASET, PREVIEW_SIDE
from farm_splat.results.delivery import deliver
from farm_splat.results.ply import read_ply
from farm_splat.timing import Stopwatch, step_seconds
from farm_splat.training.loop import STATE, Training
from farm_splat.training.plan import make_plan
from farm_splat.training.preview_rasterizer import keep_freed_memory
from farm_splat.training.splatfacto import RUN, train_splatfacto
from farm_splat.training.splats import Splats
from farm_splat.training.views import Views

SLOW_PREVIEW_SIDE = 400
FINGERPRINT = "capture.sha256"


def train(parameters: dict[str, str]) -> None:
    checkpoint, is_ours = program.checkpoint_dir(), parameters["Trainer"] == "gsplat"
    stopwatch = Stopwatch()
    # First, so that a run which finds no CUDA can be resumed with its cameras.
    with stopwatch.part("checkpoints"):
        _require_the_same_capture(parameters, checkpoint)
        dataset = _kept_in_checkpoint(Path(parameters["OutputDir"], DATASET), checkpoint)
    if (checkpoint / (RUN if is_ours else STATE)).exists():
        raise FarmError("The checkpoint is of the other Trainer. Use that, or start a new run.")
    torch.set_num_threads(program.cores())
    with stopwatch.part("choosing the device"):
        plan = make_plan(parameters)
    if plan.is_preview:
        keep_freed_memory()
    loaded = scene.Scene.load(dataset)
    side = PREVIEW_SIDE if plan.is_preview and not loaded.is_size_chosen else math.inf
    views = Views(dataset, side=side, device=plan.device, scene=loaded)
    height, width, _ = views[0].pixels.shape
    facts = {
        "Trainer": f"gsplat, with the {plan.strategy} strategy" if is_ours else "splatfacto",
        "Device": "CPU: a preview" if plan.is_preview else torch.cuda.get_device_name(),
        "Images": f"{width} by {height} pixels, placed {views.scene.method}",
    }
    print(". ".join(f"{label}: {text}" for label, text in facts.items()) + ".")
    if plan.is_preview and max(width, height) > SLOW_PREVIEW_SIDE:
        print("That size takes hours on a CPU. Leave out ImageDownscaleFactor for a quick preview.")

    title = parameters["JobName"] + " (preview)" * plan.is_preview
    curve: list[tuple[int, float]] = []
    if is_ours:
        training = Training(views, plan, checkpoint, stopwatch=stopwatch)
        with stopwatch.part("learning"):
            is_finished = training.run()
        splats: Splats = dict(training.splats)
        steps, curve = training.step, training.curve
    else:
        with stopwatch.part("learning"):
            exported, steps, is_finished = train_splatfacto(dataset, checkpoint, steps=plan.steps)
        splats = {name: each.to(plan.device) for name, each in read_ply(exported).items()}
        shutil.rmtree(exported.parent)
    deliver(
        splats,
        views,
        title=title,
        facts=facts,
        steps=steps,
        curve=curve,
        stopwatch=stopwatch,
        earlier_steps=step_seconds(Path(parameters["OutputDir"])),
    )
    if not is_finished:
        sys.exit(128 + signal.SIGTERM)


def _require_the_same_capture(parameters: dict[str, str], checkpoint: Path) -> None:
    given = parameters.get("InputVideoFile") or parameters.get("InputImageDir")
    if not (given and Path(given).exists()):
        return
    file, now = checkpoint / FINGERPRINT, fingerprint(Path(given))
    if not file.exists():
        file.write_text(now)
    elif file.read_text() != now:
        raise FarmError(
            f"{Path(given).name} isn't the capture that this run was trained on. Start a new run "
            "for it. To continue the old one, pass -p InputVideoFile= -p InputImageDir=."
        )


def _kept_in_checkpoint(dataset: Path, checkpoint: Path) -> Path:
    """Splats fit only the cameras that they were trained with, and COLMAP's differ each time."""
    kept = checkpoint / DATASET
    if (kept / scene.FILE).exists():
        return kept
    if not (dataset / scene.FILE).exists():
        raise FarmError("The run to resume stopped before its first checkpoint. Start a new one.")
    shutil.rmtree(kept, ignore_errors=True)
    with program.saving(checkpoint):
        for name, version in sorted(scan(dataset).items(), key=lambda item: item[0] == scene.FILE):
            place(dataset / name, version, kept / name)
    return kept
