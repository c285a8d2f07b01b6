"""cuda-farm down"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from cuda_farm.cli.options import confirmed, target_options
from cuda_farm.core.console import counted, duration
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import shell_line
from cuda_farm.farm.target import Target

if TYPE_CHECKING:
    from cuda_farm.farm.unfinished_jobs import UnfinishedJobs

PROGRESS_SECONDS = 30


@click.command()
@target_options
@click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
def down(target: Target, yes: bool) -> None:
    """Cancel the farm's jobs, delete it, and list what remains."""
    from cuda_farm.farm import teardown
    from cuda_farm.farm.client_settings import forget_farm
    from cuda_farm.farm.default_farm import forget_default
    from cuda_farm.farm.deployment import stack_outputs
    from cuda_farm.farm.ownership import require_nothing_added, require_own_stack
    from cuda_farm.farm.unfinished_jobs import unfinished_jobs

    account, stack = target.checked_account, _find_stack(target)
    require_own_stack(stack)
    require_nothing_added(account, stack)
    _warn_of(unfinished_jobs(account, stack))
    bucket = teardown.created_bucket(account, stack)
    _confirm(target, stack, yes=yes)

    _cancel(unfinished_jobs(account, stack))  # again, as the question may have stood for long
    click.echo(f"Deleting {target.stack_name} in {account.region}. This can take several minutes.")
    progress = _now_and_then()
    teardown.delete_stack(
        account,
        stack["StackId"],
        on_wait=lambda names: progress(f"Still deleting {', '.join(names) or 'the stack'}"),
    )
    forget_farm(stack_outputs(stack).get("FarmId"))
    forget_default(stack["StackId"])
    click.echo(f"Deleted {target.stack_name}.")
    remains = list(teardown.what_remains(account, stack, bucket=bucket))
    if remains:
        click.echo("These remain, and may still cost money. Under each is how to delete it.")
    for what, arguments in remains:
        click.echo(f"  {what}")
        if arguments:
            click.echo(f"    {shell_line(['aws', *arguments, *account.cli_options])}")


def _find_stack(target: Target) -> dict[str, Any]:
    from cuda_farm.farm.default_farm import default_farm
    from cuda_farm.farm.deployment import describe_stack, require_stack

    account, default = target.checked_account, default_farm()
    if default and not target.stack and not describe_stack(account, target.stack_name):
        named = Target(stack=default.stack_name, region=default.region, profile=default.profile)
        raise FarmError(
            f"There is no stack named {target.stack_name} in {account.region}, and `down` never "
            f"assumes your default farm. To delete that one: {named.command('down')}"
        )
    return require_stack(account, target.stack_name)


def _confirm(target: Target, stack: dict[str, Any], *, yes: bool) -> None:
    from cuda_farm.farm.default_farm import default_farm

    name, default = target.stack_name, default_farm()
    where = f"{name} in {target.account.region}"
    is_unexpected = default is not None and not default.is_in(stack["StackId"])
    if is_unexpected and not target.stack and not (yes and target.has_config_file):
        click.echo(f"This would delete {where}, but your default farm is {default}.")
        if yes or _typed_name() != name:
            raise FarmError("Nothing was deleted. Name the farm to delete with --stack NAME.")
    elif not yes and not confirmed(f"Delete {where}, with its queues and their jobs?"):
        raise FarmError("Nothing was deleted. To delete without being asked, pass --yes.")


def _typed_name() -> str:
    try:
        return str(
            click.prompt("Type its name to delete it", default="", show_default=False)
        ).strip()
    except click.Abort:
        click.echo()
        return ""


def _warn_of(unfinished: UnfinishedJobs) -> None:
    from cuda_farm.farm.queue import job_status
    from cuda_farm.jobs.display import printable

    for _, job in unfinished.jobs:
        state = f"{printable(job['name'])} ({job['jobId']}) is {job_status(job).lower()}"
        click.secho(f"Warning: {state}, and will be lost.", fg="yellow")
    for name in unfinished.hidden_queues:
        click.secho(f"Warning: you may not list the {name} queue's jobs.", fg="yellow")


def _cancel(unfinished: UnfinishedJobs) -> None:
    from cuda_farm.farm.unfinished_jobs import cancel_and_wait

    if not unfinished.jobs:
        return
    click.echo(f"Cancelling {counted(len(unfinished.jobs), 'job')}. Tasks get time to save.")
    progress = _now_and_then()
    left = cancel_and_wait(
        unfinished.jobs, on_wait=lambda count: progress(f"Waiting for {counted(count, 'job')}")
    )
    if left:
        click.secho(f"Warning: {counted(left, 'job')} didn't stop. Going on.", fg="yellow")


def _now_and_then() -> Callable[[str], None]:
    started = shown = time.monotonic()

    def show(text: str) -> None:
        nonlocal shown
        if time.monotonic() - shown >= PROGRESS_SECONDS:
            shown = time.monotonic()
            click.echo(f"{text}, after {duration(shown - started)}.")

    return show
