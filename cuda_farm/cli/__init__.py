"""The `cuda-farm` command.

Each command imports its libraries when it runs, which keeps `--help` quick.
"""

from pkgutil import resolve_name
from typing import Any

import click

from cuda_farm.cli.repeats import refuse_repeats
from cuda_farm.core.errors import FarmError
from cuda_farm.core.start_up import collect_garbage_rarely
from cuda_farm.farm.error_translation import as_farm_errors

# As MODULE:FUNCTION, in the order of `--help`.
_SECTIONS = {
    "Run": (
        "run:run",
        "job_commands:follow",
        "wait:wait",
        "job_commands:cancel",
        "build:build",
    ),
    "Look at runs": (
        "status:status",
        "job_commands:logs",
        "show:show",
        "show:compare",
        "show:tensorboard",
        "job_commands:ls",
        "job_commands:get",
        "inside:stack",
        "inside:execute",
        "cost:cost",
        "rm:rm",
    ),
    "Set up a farm": (
        "up:up",
        "down:down",
        "init:init",
        "up:doctor",
        "up:use",
        "machine:machine",
        "grant:grant",
        "export:export",
    ),
}


def _command(place: str) -> click.Command:
    command: click.Command = resolve_name(f"{__name__}.{place}")
    return command


class _Commands(click.Group):
    """Turns the failures that a user can fix into one message."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, places in _SECTIONS.items():
            commands = map(_command, places)
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:11}", c.get_short_help_str(200)) for c in commands])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeats(command, words, ctx)
        return name, command, words

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with as_farm_errors():
                return super().invoke(ctx)
        except FarmError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cuda-farm")
def main() -> None:
    """A GPU farm in your own AWS account, on AWS Deadline Cloud.

    \b
    With no account:  cuda-farm run --local train.py
    In the cloud:     cuda-farm up, and then cuda-farm run train.py
    """
    collect_garbage_rarely()


for places in _SECTIONS.values():
    for place in places:
        main.add_command(_command(place))
