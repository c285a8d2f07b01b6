"""What the commands share: the options that say which farm is meant, and asking first."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from cuda_farm.farm.target import Target, find_farm

REF_HELP = (
    "REF is a run's output folder, its name (the newest of that name), or its job's ID or the "
    "start of that."
)
REMOVED = "It was removed with `cuda-farm rm`. Only what it had delivered is left."

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document, and all else on stderr."
)
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show all of the worker's log.")
config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The farm's configuration.  [default: farm.yaml, if there is one]",
)


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that name a farm, and passes them to it as one `Target`."""

    @config_option
    @click.option("--stack", metavar="NAME", help="The farm's stack.  [default: farm.yaml's]")
    @click.option("--farm", metavar="NAME", help="Which farm, in a stack that holds several.")
    @click.option("--region", metavar="REGION", help="The AWS region.")
    @click.option("--profile", metavar="NAME", help="The AWS profile.")
    @functools.wraps(command)
    def with_target(**options: Any) -> None:
        names = ("config_path", "stack", "farm", "region", "profile")
        command(Target(**{name: options.pop(name) for name in names}), **options)

    return with_target


def announce(target: Target) -> None:
    default = ", your default" if target.is_remembered else ""
    click.echo(f"Farm: {target.deployment}{default}", err=True)


def chosen_farm(target: Target) -> Target:
    """Finds the farm, and says which it is."""
    found = find_farm(target)
    announce(found)
    return found


def typed_parameters(assignments: Iterable[str]) -> dict[str, str]:
    from cuda_farm.spec.kinds import Assignments

    return Assignments().from_words(assignments, "-p")


def confirmed(question: str) -> bool:
    """No answer, as when there is no terminal, means no."""
    try:
        return click.confirm(question)
    except click.Abort:
        click.echo()
        return False
