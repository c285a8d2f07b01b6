"""cuda-farm down"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from cuda_farm.cli.options import Target, confirmed, target_options
from cuda_farm.errors import FarmError
from cuda_farm.shell import shell_line

if TYPE_CHECKING:
    from cuda_farm.aws import Account


@click.command()
@target_options
@click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
def down(target: Target, yes: bool) -> None:
    """Delete the farm, and list what remains."""
    from cuda_farm import teardown
    from cuda_farm.client_settings import forget_farm
    from cuda_farm.deployment import require_farm_stack, require_stack, stack_outputs

    account = target.checked_account
    stack = require_stack(account, target.stack_name)
    require_farm_stack(stack)
    _warn_of_jobs(account, stack)
    bucket = teardown.created_bucket(account, stack)
    question = f"Delete {target.stack_name} in {account.region}, with its queues and their jobs?"
    if not yes and not confirmed(question):
        raise FarmError("Nothing was deleted. To delete without being asked, pass --yes.")

    click.echo("Deleting. This can take several minutes.")
    teardown.delete_stack(account, stack["StackId"])
    forget_farm(stack_outputs(stack).get("FarmId"))
    click.echo(f"Deleted {target.stack_name}.")
    remains = list(teardown.what_remains(account, stack, bucket=bucket))
    if remains:
        click.echo("These remain, and may still cost money. Under each is how to delete it.")
    for what, arguments in remains:
        click.echo(f"  {what}")
        if arguments:
            click.echo(f"    {shell_line(['aws', *arguments, *account.cli_options])}")


def _warn_of_jobs(account: Account, stack: dict[str, Any]) -> None:
    from botocore.exceptions import ClientError

    from cuda_farm.aws import error_code, is_denied
    from cuda_farm.deployment import Deployment, stack_outputs
    from cuda_farm.jobs.display import printable
    from cuda_farm.jobs.queue import has_ended, job_status, queues_of

    if not (outputs := stack_outputs(stack)):
        return
    deployment = Deployment(account=account, stack_name=stack["StackName"], outputs=outputs)
    for queue in queues_of(deployment):
        try:
            for job in queue.jobs():
                if not has_ended(job):
                    state = (
                        f"{printable(job['name'])} ({job['jobId']}) is {job_status(job).lower()}"
                    )
                    click.secho(f"Warning: {state}, and will be lost.", fg="yellow")
        except ClientError as error:
            if is_denied(error):
                click.secho(
                    f"Warning: you may not list the {queue.name} queue's jobs.", fg="yellow"
                )
            elif error_code(error) != "ResourceNotFoundException":  # an earlier try deleted it
                raise
