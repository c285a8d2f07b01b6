"""cuda-farm build"""

from typing import Any

import click

from cuda_farm.cli.options import target_options, typed_parameters, verbose_option
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.target import Target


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
    target: Target,
    recipe: str,
    assignments: tuple[str, ...],
    local: bool,
    detach: bool,
    yes: bool,
    **options: Any,
) -> None:
    """Build a conda package, test it and publish it to the farm's channel.

    RECIPE is a name under conda_recipes/, such as cuda-hello, or a folder with a recipe.yaml.
    """
    from cuda_farm.cli.watch import start_and_watch
    from cuda_farm.jobs.planning.build import find_recipe

    find_recipe(recipe)  # these mistakes are found before a farm is looked for
    if options["channel"] and not local:
        raise FarmError("--channel is a folder on this machine. Add --local, or leave it out.")
    parameters = typed_parameters(assignments)
    start_and_watch(
        target,
        lambda place, screen: place.build(
            recipe,
            parameters=parameters,
            detach=detach,
            yes=screen.confirmer(yes=yes),
            on_event=screen.display,
            **options,
        ),
        local=local,
        detach=detach,
    )
