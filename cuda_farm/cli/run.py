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
    arguments: tuple[str, ...] = ()
    assignments: tuple[str, ...] = ()
    local: bool = False
    resume: str | None = None
    workers: int | None = None
    max_hours: float | None = None
    variables: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    output: Path | None = None
    gpus: int | None = None
    gpu_memory_gib: float | None = None
    detach: bool = False
    yes: bool = False
    verbose: bool = False


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = f"A script's own options go after `--`, as in: -- {error.option_name}"
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None


@click.command(cls=_Run)
@click.argument("bundle", metavar="BUNDLE|SCRIPT")
@click.argument("arguments", nargs=-1, metavar="[-- ARGS]")
@click.option("-p", "--parameter", "assignments", multiple=True, metavar="K=V", help="A parameter.")
@click.option("--local", is_flag=True, help="Run on this machine, with no AWS account.")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the outputs go.  [default: a new folder under runs/]",
)
@click.option("--resume", metavar="REF", help="Continue a job's ID, or a local run's folder.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Workers for a sweep.")
@click.option(
    "--max-hours",
    type=click.FloatRange(min=0, min_open=True),
    metavar="H",
    help="Stop after this long, ready to resume.",
)
@click.option("--env", "variables", multiple=True, metavar="K=V", help="An environment variable.")
@click.option(
    "--secret", "secrets", multiple=True, metavar="K=NAME", help="One from Secrets Manager."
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
@click.option("-y", "--yes", is_flag=True, help="Don't ask before large or unnamed uploads.")
@verbose_option
@target_options
def run(target: Target, bundle: str, **options: Any) -> None:
    """Run a job, show its log and download its outputs.

    BUNDLE is a bundled job's name, such as gpu_test, or a folder with an OpenJD template.
    SCRIPT is your own .py or .sh file, which runs in a copy of its folder with ARGS.
    """
    from cuda_farm.cli import run_job

    chosen = RunOptions(**options)
    if not math.isfinite(chosen.gpu_memory_gib or 0):
        raise FarmError(f"--gpu-memory {chosen.gpu_memory_gib}: give a number of GiB, such as 40.")
    if chosen.gpus == 0 and chosen.gpu_memory_gib:
        raise FarmError("--gpus 0 asks for no GPU, and --gpu-memory for one. Keep one of them.")
    run_job.start(target, bundle, chosen)
