"""cuda-farm status"""

import json
from datetime import datetime
from typing import Any

import click

from cuda_farm.cli.options import target_options
from cuda_farm.cli.tables import print_table
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.error_translation import as_farm_errors
from cuda_farm.farm.target import Target, find_farm

ENDED_JOBS_SHOWN = 10


@click.command()
@target_options
@click.option("--all", "every_job", is_flag=True, help="List every job that has ended, not 10.")
@click.option("--local", is_flag=True, help="List only this machine's jobs.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(target: Target, every_job: bool, local: bool, as_json: bool) -> None:
    """Show jobs, on the farm and on this machine, and workers and spend."""
    from cuda_farm.farm.status import farm_status
    from cuda_farm.jobs.status_rows import local_status, with_progress

    ended_jobs = None if every_job else ENDED_JOBS_SHOWN
    farm: dict[str, Any] = {}
    here, left_out = local_status(ended_jobs=ended_jobs)
    try:
        with as_farm_errors():
            if not local:
                target = find_farm(target)  # the status itself says which
                farm = farm_status(target.deployment, ended_jobs=ended_jobs)
                farm["jobs"] = with_progress(target.deployment, farm["jobs"])
    except FarmError as error:
        if not here or as_json or target != Target():
            raise
        click.echo(f"No farm is shown. {error}", err=True)
    if as_json:
        click.echo(
            json.dumps(farm | {"local_jobs": here, "local_jobs_left_out": left_out}, indent=2)
        )
        return
    if farm:
        click.echo(f"{target.deployment} ({farm['farm_id']})")
        _print_jobs("Job", farm["jobs"], farm["jobs_left_out"])
    if here or not farm:
        _print_jobs("On this machine", here, left_out)
    if farm:
        _print_farm(farm)


def _print_jobs(heading: str, jobs: list[dict[str, Any]], left_out: int) -> None:
    from cuda_farm.report.wording import number_text

    def row(job: dict[str, Any]) -> tuple[str, ...]:
        done = f"{job['tasks_succeeded']}/{job['tasks']} tasks" if "tasks" in job else ""
        value = job["objective_value"]
        value = number_text(value) if isinstance(value, int | float) else value
        return (
            job["id"],
            job["status"],
            f"{job['trials_done']}/{job['trials']} trials" if job["trials"] else done,
            f"{job['objective']} {value}" if value else "",
            job["user"].rpartition("/")[2].rpartition(":")[2],
            f"{datetime.fromisoformat(job['created_at']).astimezone():%Y-%m-%d %H:%M}",
            job["name"],
        )

    headings = (heading, "Status", "Done", "Objective", "User", "Submitted", "Name")
    print_table(headings, list(map(row, jobs)), if_empty="No jobs yet.")
    if left_out:
        click.echo(f"... and {left_out} older ones, which --all shows.")


def _print_farm(farm: dict[str, Any]) -> None:
    print_table(
        ("Fleet", "Hardware", "Maximum", "Workers"),
        [(f["name"], f["hardware"], str(f["max_workers"]), _workers(f)) for f in farm["fleets"]],
        if_empty="No fleets.",
    )
    print_table(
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
