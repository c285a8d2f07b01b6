"""cuda-farm build"""

from pathlib import Path
from typing import Any

import click

from cuda_farm.cli.options import Target, target_options, verbose_option
from cuda_farm.errors import FarmError


@click.command()
@click.argument("recipe")
@click.option("--local", is_flag=True, help="Build on this machine, with no AWS account.")
@click.option("--channel", metavar="DIR", help="The folder channel that --local publishes to.")
@click.option(
    "--architectures",
    metavar="LIST",
    help="Compute capabilities, such as 8.6,8.9.  [default: those of the farm's chips]",
)
@click.option("-p", "--parameter", "assignments", multiple=True, metavar="K=V", help="A parameter.")
@click.option("--detach", is_flag=True, help="Submit, and don't wait.")
@click.option("-y", "--yes", is_flag=True, help="Don't ask before a large upload.")
@verbose_option
@target_options
def build(
    target: Target, recipe: str, channel: str | None, architectures: str | None, **options: Any
) -> None:
    """Build a conda package, test it and publish it to the farm's channel.

    RECIPE is a name under conda_recipes/, such as cuda-hello, or a folder with a recipe.yaml.
    """
    from cuda_farm.cli.build_job import build_recipe
    from cuda_farm.cli.run import RunOptions

    chosen = RunOptions(**options)
    if chosen.local and not channel:
        raise FarmError("--local needs a folder to publish to. Add --channel DIR.")
    if channel and not chosen.local:
        raise FarmError("--channel is a folder on this machine. Add --local, or leave it out.")
    if channel and Path(channel).is_file():
        raise FarmError(f"--channel {channel}: is a file. Give a folder.")
    build_recipe(target, recipe, chosen, channel=channel, architectures=architectures)
