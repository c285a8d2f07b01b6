"""The `cuda-farm` command.

Each command imports its libraries when it runs, which keeps `--help` quick.
"""

from typing import Any

import click

from cuda_farm.cli import (
    build,
    cost,
    down,
    export,
    grant,
    init,
    inside,
    job_commands,
    machine,
    rm,
    run,
    show,
    status,
    up,
    wait,
)
from cuda_farm.cli.repeats import refuse_repeats
from cuda_farm.core.errors import FarmError
from cuda_farm.core.start_up import collect_garbage_rarely
from cuda_farm.farm.error_translation import as_farm_errors


class _Commands(click.Group):
    """Turns the failures that a user can fix into one message."""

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

    Start with `cuda-farm up`, then `cuda-farm run gpu_test`.
    """
    collect_garbage_rarely()


for command in (
    build.build,
    cost.cost,
    down.down,
    export.export,
    grant.grant,
    init.init,
    inside.execute,
    inside.stack,
    job_commands.cancel,
    job_commands.follow,
    job_commands.get,
    job_commands.logs,
    job_commands.ls,
    machine.machine,
    rm.rm,
    run.run,
    show.compare,
    show.show,
    show.tensorboard,
    status.status,
    up.doctor,
    up.up,
    up.use,
    wait.wait,
):
    main.add_command(command)
