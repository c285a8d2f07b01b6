"""The `cuda-farm` command.

Each command imports its libraries when it runs, which keeps `--help` quick.
"""

from typing import Any

import click

from cuda_farm.cli.export import export
from cuda_farm.cli.use import use
from cuda_farm.errors import FarmError


class _Commands(click.Group):
    """Turns the failures that a user can fix into one message."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except FarmError as error:
            raise click.ClickException(str(error)) from None
        except Exception as error:
            from cuda_farm.aws import AWS_ERRORS, explain

            if isinstance(error, AWS_ERRORS):
                raise click.ClickException(explain(error)) from None
            if isinstance(error, OSError) and error.filename:
                raise click.ClickException(f"{error.filename}: {error.strerror}.") from None
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cuda-farm")
def main() -> None:
    """A GPU farm in your own AWS account, on AWS Deadline Cloud."""


for command in (export, use):
    main.add_command(command)
