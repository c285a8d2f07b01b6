"""The `cuda-farm` command.

Each command imports its libraries when it runs, which keeps `--help` quick.
"""

from typing import Any

import click

from cuda_farm.cli import build, doctor, down, export, follow, grant, init, run, status, up, use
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
            if message := _explain(error):
                raise click.ClickException(message) from None
            raise


def _explain(error: Exception) -> str | None:
    from cuda_farm.aws import EXPIRED, aws_cause, explain

    if cause := aws_cause(error):
        return explain(cause)
    if isinstance(error, RuntimeError) and "credentials are still expired" in str(error):
        return EXPIRED  # botocore has no class for this
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    # The deadline client's own errors are written for users, and share no base class.
    if type(error).__module__.startswith("deadline."):
        return str(error)
    return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cuda-farm")
def main() -> None:
    """A GPU farm in your own AWS account, on AWS Deadline Cloud.

    Start with `cuda-farm up`, then `cuda-farm run gpu_test`.
    """


for command in (
    build.build,
    doctor.doctor,
    down.down,
    export.export,
    follow.follow,
    grant.grant,
    init.init,
    run.run,
    status.status,
    up.up,
    use.use,
):
    main.add_command(command)
