"""Writes a trained splat's files, and measures it on the photos that training never saw."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from PIL import Image

from cuda_farm.worker import program
from farm_splat.layout import SPLAT, VIEWER
from farm_splat.results.ply import sound_splats, write_ply
from farm_splat.results.viewer import write_viewer
from farm_splat.scene import fitted
from farm_splat.timing import Stopwatch
from farm_splat.training.loss import psnr, ssim
from farm_splat.training.splats import Splats, render
from farm_splat.training.views import Views

MOST_PICTURES = 6
PICTURE_SIDE = 1600
VIEWS_FOR_THE_MEAN = 50


@torch.no_grad()
def deliver(
    splats: Splats,
    views: Views,
    *,
    title: str,
    facts: dict[str, str],
    steps: int,
    curve: Sequence[tuple[int, float]] = (),
    stopwatch: Stopwatch | None = None,
    earlier_steps: dict[str, float] | None = None,
) -> None:
    folder, scene, stopwatch = program.output_dir(), views.scene, stopwatch or Stopwatch()
    with stopwatch.part("saving"):
        splats = sound_splats(splats)
        write_ply(splats, folder / SPLAT)
        write_viewer(splats, views, folder / VIEWER, title=title)
    with stopwatch.part("evaluation"):
        metrics, pictures = _evaluate(splats, views, folder)
    metrics |= {
        "splats": len(splats["means"]),
        "registered_images": len(scene.names),
        "total_images": scene.total_images,
        "iterations": steps,
    }
    details = program.Details(
        facts=facts | {"Held out": f"{len(scene.held_out):,} of {len(scene.names):,} images"},
        seconds=stopwatch.seconds,
        earlier_steps=earlier_steps or {},
        curve=curve,
        curve_title="Held-out PSNR while training, dB",
        curve_of="psnr",
        pictures=pictures,
        best_files=(VIEWER, SPLAT),
    )
    program.write_results(metrics, details)


def _evaluate(
    splats: Splats, views: Views, folder: Path
) -> tuple[dict[str, float], dict[str, str]]:
    """The scores, and the captions of the pictures that it writes."""
    scene = views.scene
    sample = _spread(scene.trained_on, VIEWS_FOR_THE_MEAN)
    mean_colour = torch.stack([views[n].photo.mean(dim=(0, 1)) for n in sample]).mean(dim=0)
    scores, pictures = [], {}
    for number in scene.held_out:
        view = views[number]
        image, photo = render(splats, view)[0].clamp(0, 1), view.photo
        scores.append((psnr(image, photo), float(ssim(image, photo)), psnr(mean_colour, photo)))
        if number in _spread(scene.held_out, MOST_PICTURES):
            pair = (torch.cat([photo, image], dim=1) * 255).round().byte().cpu().numpy()
            picture, name = Image.fromarray(pair), f"held-out-{view.name}"
            picture.resize(fitted(picture.size, PICTURE_SIDE)).save(folder / name, quality=92)
            pictures[name] = f"Held-out photo {view.name} and its render: {scores[-1][0]:.1f} dB"
    means = map(fmean, zip(*scores, strict=True))
    return dict(zip(("psnr", "ssim", "psnr_baseline"), means, strict=True)), pictures


def _spread(numbers: list[int], most: int) -> list[int]:
    return numbers[:: -(-len(numbers) // most)]
