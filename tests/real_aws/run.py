"""Deploys a small farm, runs the checks on it, removes it whatever happens, and prints a table."""

import signal
import time
from functools import partial
from pathlib import Path

import click

from cuda_farm.cli.options import confirmed
from cuda_farm.core.console import duration
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import shell_line
from cuda_farm.farm.account import AWS_ERRORS, Account, explain
from tests.real_aws.checks import CHECKS, write_inputs
from tests.real_aws.farm import TemporaryFarm

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
NAMES = [check.name for check in CHECKS]


class Table:
    def __init__(self, names):
        self.rows = dict.fromkeys(names, ("not run", "", ""))
        self.notes = {}

    def attempt(self, name, action):
        """`action` returns why it failed, or nothing."""
        click.secho(f"\n{name}", bold=True)
        start, problem = time.monotonic(), "Interrupted."
        try:
            problem = action()
        except AWS_ERRORS as error:
            problem = explain(error)
        except (FarmError, OSError) as error:
            problem = str(error)
        finally:
            result = "FAILED" if problem else "passed"
            self.rows[name] = (result, duration(time.monotonic() - start), problem or "")
        return not problem

    def show(self):
        click.echo()
        for name, (result, took, problem) in self.rows.items():
            remark = problem or self.notes.get(name, "")
            click.echo(f"{name:<19}{result:<9}{took:<13}{remark}".rstrip())


@click.command()
@click.option("--profile", help="The AWS profile.")
@click.option("--region", help="The AWS region.")
@click.option("--only", multiple=True, type=click.Choice(NAMES, case_sensitive=False))
@click.option("--minutes", default=40.0, show_default=True, help="The most for each check.")
@click.option("--yes", is_flag=True, help="Spend without asking.")
def main(profile, region, only, minutes, yes):
    """Tests cuda-farm in a real AWS account, on a farm of its own."""
    checks = [check for check in CHECKS if check.name in (only or NAMES)]
    folder = Path("runs", f"test-aws-{time.strftime('%Y%m%d-%H%M%S')}").absolute()
    farm = TemporaryFarm(Account(profile=profile, chosen_region=region), folder)
    try:
        caller = farm.account.client("sts").get_caller_identity()
    except AWS_ERRORS as error:
        raise click.ClickException(explain(error)) from None
    click.echo(
        f"This deploys {farm.stack_name} in the account {caller['Account']}, in "
        f"{farm.account.region}, and deletes it afterwards.\nYou pay for one GPU worker while "
        f"{len(checks)} checks run, each for {minutes:g} minutes at most."
    )
    if not yes and not confirmed("Go on?"):
        raise click.ClickException("Nothing was deployed.")

    folder.mkdir(parents=True)
    farm.write_config()
    write_inputs(folder)
    table = Table(["Deployment", *(check.name for check in checks), "Removal"])
    try:
        _on_stop(signal.default_int_handler)
        if table.attempt("Deployment", lambda: farm.command("up", minutes=30)):
            for check in checks:
                note = partial(table.notes.__setitem__, check.name)
                table.attempt(check.name, partial(check.run, farm, minutes=minutes, note=note))
    finally:
        _on_stop(signal.SIG_IGN)  # a second Ctrl-C mustn't leave a GPU running
        _remove(farm, table)
    click.echo(f"The outputs are in {folder}")
    raise SystemExit(any(result != "passed" for result, _, _ in table.rows.values()))


def _remove(farm, table):
    try:
        is_gone = table.attempt("Removal", farm.remove)
    except OSError:  # the terminal has closed
        farm.remove()
        raise
    table.show()
    if not is_gone:
        down = ["cuda-farm", "down", "--stack", farm.stack_name, *farm.account.cli_options]
        click.secho(f"The farm may still cost money. Run: {shell_line(down)}", fg="red")


def _on_stop(handler):
    for number in STOPS:
        signal.signal(number, handler)


if __name__ == "__main__":
    main()
