"""cuda-farm cost"""

import json
from datetime import datetime
from typing import Any

import click

from cuda_farm.cli.options import chosen_farm, json_option, target_options
from cuda_farm.cli.tables import print_table
from cuda_farm.farm.target import Target

# The key of each list, and the key and heading of the columns before and after its figures.
TABLES: tuple[tuple[str, dict[str, str], dict[str, str]], ...] = (
    ("jobs", {"id": "Job"}, {"queue": "Queue", "name": "Name"}),
    ("users", {"user": "User"}, {}),
    ("instance_types", {"instance_type": "Instance type"}, {}),
    ("fleets", {"name": "Fleet"}, {"usage": "For"}),
)


@click.command()
@target_options
@click.option(
    "--since",
    metavar="DATE",
    help="The first day to count, in UTC.  [default: the first of this month]",
)
@json_option
def cost(target: Target, since: str | None, as_json: bool) -> None:
    """Show spend by job, user and instance type."""
    from cuda_farm.farm.cost import farm_cost

    deployment = chosen_farm(target).deployment
    click.echo("Asking Deadline Cloud for its statistics...", err=True)
    spend = farm_cost(deployment, since=since)
    if as_json:
        click.echo(json.dumps(spend, indent=2))
    else:
        _print_spend(spend)
    for note in spend["notes"]:
        click.echo(note, err=as_json)


def dollars(usd: float) -> str:
    """A short job doesn't look free."""
    return "<$0.01" if 0 < usd < 0.005 else f"${usd:,.2f}"


def _print_spend(spend: dict[str, Any]) -> None:
    for key, before, after in TABLES:
        print_table(
            (*before.values(), "Cost", "Hours", *after.values()),
            [
                (
                    *(row[column] or "unknown" for column in before),
                    dollars(row["usd"]),
                    f"{row['hours']:,.2f}",
                    *(row[column] or "unknown" for column in after),
                )
                for row in spend[key] or []
            ],
        )
    since = f"since {datetime.fromisoformat(spend['since']):%Y-%m-%d %H:%M} UTC"
    if not spend["jobs"] and not spend["fleets"]:
        click.echo(f"\nThe statistics list no usage {since}.")
        return
    share = f", of which jobs are {dollars(spend['jobs_usd'])}" if spend["fleets"] else ""
    click.echo(f"\nTotal {since}: {dollars(spend['total_usd'])}{share}.")
    if spend["fleets"] == []:
        click.echo("The statistics list no idle workers or volumes, so the total has none.")
