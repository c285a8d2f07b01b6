"""cuda-farm run"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from cuda_farm.cli.options import Target, target_options, verbose_option
from cuda_farm.errors import FarmError


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    assignments: tuple[str, ...]
    output: Path | None
    gpus: int | None
    gpu_memory_gib: float | None
    detach: bool
    yes: bool
    verbose: bool


@click.command()
@click.argument("bundle")
@click.option("-p", "--parameter", "assignments", multiple=True, metavar="K=V", help="A parameter.")
@click.option("--local", is_flag=True, help="Run on this machine, with no AWS account.")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the outputs go.  [default: a new folder under runs/]",
)
@click.option("--detach", is_flag=True, help="Submit, and don't wait.")
@click.option("--gpus", type=click.IntRange(min=0), metavar="N", help="GPUs a worker; 0 for CPU.")
@click.option(
    "--gpu-memory",
    "gpu_memory_gib",
    type=click.FloatRange(min=0, min_open=True),
    metavar="GIB",
    help="The least memory of each GPU.",
)
@click.option("-y", "--yes", is_flag=True, help="Upload what the bundle lists outside its folder.")
@verbose_option
@target_options
def run(target: Target, bundle: str, local: bool, **options: Any) -> None:
    """Run a job, show its log and download its outputs.

    BUNDLE is a bundled job's name, such as gpu_test, or a folder with an OpenJD template.
    """
    from cuda_farm.cli import run_job
    from cuda_farm.jobs.bundle import find_bundle, load_bundle

    chosen = RunOptions(**options)
    if not math.isfinite(chosen.gpu_memory_gib or 0):
        raise FarmError(f"--gpu-memory {chosen.gpu_memory_gib}: give a number of GiB, such as 40.")
    if chosen.gpus == 0 and chosen.gpu_memory_gib:
        raise FarmError("--gpus 0 asks for no GPU, and --gpu-memory for one. Keep one of them.")
    if local and chosen.detach:
        raise FarmError("--detach needs the farm: a local job ends with this command.")
    loaded = load_bundle(find_bundle(bundle))
    if local:
        run_job.here(loaded, chosen)
    else:
        run_job.on_farm(target, loaded, chosen)
