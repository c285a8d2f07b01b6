"""cuda-farm status"""

import json
from datetime import datetime
from typing import Any

import click

from cuda_farm.cli.options import Target, target_options

ENDED_JOBS_SHOWN = 10


@click.command()
@target_options
@click.option("--all", "every_job", is_flag=True, help="List every job that has ended, not 10.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(target: Target, every_job: bool, as_json: bool) -> None:
    """Show jobs, workers and spend."""
    from cuda_farm.status import farm_status

    farm = farm_status(target.deployment, ended_jobs=None if every_job else ENDED_JOBS_SHOWN)
    if as_json:
        click.echo(json.dumps(farm, indent=2))
        return
    click.echo(f"{farm['stack']} in {farm['region']} ({farm['farm_id']})")
    _table(
        ("Job", "Status", "Tasks", "Submitted", "Name"),
        [
            (
                job["id"],
                job["status"],
                f"{job['tasks_succeeded']}/{job['tasks']}",
                f"{datetime.fromisoformat(job['created_at']).astimezone():%Y-%m-%d %H:%M}",
                job["name"],
            )
            for job in farm["jobs"]
        ],
        if_empty="No jobs yet.",
    )
    if farm["jobs_left_out"]:
        click.echo(f"... and {farm['jobs_left_out']} older ones, which --all shows.")
    _table(
        ("Fleet", "Hardware", "Maximum", "Workers"),
        [(f["name"], f["hardware"], str(f["max_workers"]), _workers(f)) for f in farm["fleets"]],
        if_empty="No fleets.",
    )
    _table(
        ("Budget", "Spent", "Limit", "Until"),
        [
            (
                f"{budget['queue']} queue",
                f"${budget['spent_usd']:,.2f}",
                f"${budget['limit_usd']:,.2f}",
                budget["until"][:10] + ("" if budget["active"] else " (ended)"),
            )
            for budget in farm["budgets"] or []
        ],
        if_empty="Spend is unknown: you may not read the budgets."
        if farm["budgets"] is None
        else "Spend isn't tracked: farm.yaml sets no `budget`.",
    )
    for queue in farm["queues"]:
        if queue["stopped_because"]:
            click.secho(
                f"The {queue['name']} queue has stopped: {queue['stopped_because']}", fg="red"
            )


def _workers(fleet: dict[str, Any]) -> str:
    return ", ".join(f"{count} {state}" for state, count in fleet["workers"].items()) or "none"


def _table(headings: tuple[str, ...], rows: list[tuple[str, ...]], *, if_empty: str) -> None:
    """A row is never wrapped or cut, so that an ID can always be copied."""
    from cuda_farm.jobs.display import printable

    click.echo()
    if not rows:
        click.echo(if_empty)
        return
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.secho(printable(line).rstrip(), bold=row is headings)
