"""The Train step from start to end."""

import math
import shutil
import signal
import sys
from pathlib import Path

import torch

from cuda_farm.worker import program
from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.files import place, scan
from farm_splat import scene
from farm_splat.layout import DATASET, PREVIEW_SIDE
from farm_splat.results.delivery import deliver
from farm_splat.results.ply import read_ply
from farm_splat.training.loop import STATE, Training
from farm_splat.training.plan import make_plan
from farm_splat.training.preview_rasterizer import keep_freed_memory
from farm_splat.training.splatfacto import RUN, train_splatfacto
from farm_splat.training.views import Views

SLOW_PREVIEW_SIDE = 400


def train(parameters: dict[str, str]) -> None:
    checkpoint, is_ours = program.checkpoint_dir(), parameters["Trainer"] == "gsplat"
    # First, so that a run which finds no CUDA can be resumed with its cameras.
    dataset = _kept_in_checkpoint(Path(parameters["OutputDir"], DATASET), checkpoint)
    if (checkpoint / (RUN if is_ours else STATE)).exists():
        raise FarmError("The checkpoint is of the other Trainer. Use that, or start a new run.")
    torch.set_num_threads(program.cores())
    plan = make_plan(parameters)
    if plan.is_preview:
        keep_freed_memory()
    is_shrunk = plan.is_preview and not scene.Scene.load(dataset).is_size_chosen
    views = Views(dataset, side=PREVIEW_SIDE if is_shrunk else math.inf, device=plan.device)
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
    if not is_ours:
        exported = train_splatfacto(dataset, checkpoint, steps=plan.steps)
        splats = {name: each.to(plan.device) for name, each in read_ply(exported).items()}
        shutil.rmtree(exported.parent)
        deliver(splats, views, title=title, facts=facts, steps=plan.steps)
        return
    training = Training(views, plan, checkpoint)
    if not training.run():
        sys.exit(128 + signal.SIGTERM)
    deliver(
        training.splats, views, title=title, facts=facts, steps=training.step, curve=training.curve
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
