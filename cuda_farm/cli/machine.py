"""cuda-farm machine"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cuda_farm.cli.options import chosen_farm, confirmed, json_option, target_options
from cuda_farm.cli.tables import print_table
from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import shell_line
from cuda_farm.farm.target import Target

if TYPE_CHECKING:
    from cuda_farm.farm.machines.changes import Change

TERMS = (
    "Whoever can submit a job to the farm can run code on this machine, as a user with no sudo.\n"
    "AWS charges for each connected worker, also while it idles: about $0.015 an hour."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Only list the changes.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")


@click.group()
def machine() -> None:
    """Add your own machines to the farm, list them and remove them."""


@machine.command()
@click.argument("name")
@click.option("--fleet", required=True, metavar="KEY", help="An on-premises fleet of farm.yaml.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where the credential goes.  [default: NAME.key]",
)
@click.option("--renew", is_flag=True, help="A new credential for a machine that has one.")
@target_options
def add(target: Target, name: str, fleet: str, output: Path | None, renew: bool) -> None:
    """Issue a machine's credential, as one file."""
    from cuda_farm.farm.machines.roster import Roster

    path = output or Path(f"{name}.key")
    Roster(chosen_farm(target).deployment).add(name, fleet, path=path, renew=renew)
    click.echo(
        f"Wrote {path}, which only you can read. Copy it to that machine, and run there:\n"
        f"  {shell_line(['sudo', 'cuda-farm', 'machine', 'join', path.name])}\n"
        f"Then delete both copies.\n{TERMS.replace('this machine', 'that machine')}"
    )


@machine.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--split", is_flag=True, help="Run a worker for each card, or each group of cards.")
@click.option(
    "--python",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    metavar="PATH",
    help="A Python 3.11 or later that all users can run.  [default: conda-forge's]",
)
@dry_run_option
@yes_option
def join(file: Path, split: bool, python: Path | None, dry_run: bool, yes: bool) -> None:
    """Make this machine a worker. Run it with sudo, on the machine."""
    from cuda_farm.farm.machines.credential import read_credential
    from cuda_farm.farm.machines.hardware import Hardware, shares_of

    credential = read_credential(file)
    shares = shares_of(Hardware.here(with_cards=bool(credential.gpus)), credential, split=split)

    from cuda_farm.farm.machines.joining import changes_to_join, check_machine  # Linux only
    from cuda_farm.farm.machines.services import CREDENTIAL, workers_for

    check_machine(credential)
    workers = workers_for(credential, shares)
    for worker in workers:
        cards = ", ".join(card.name for card in worker.share.cards) or "no GPU"
        cpus = counted(len(worker.share.cpus), "vCPU")
        click.echo(f"{worker.name} in {credential.fleet}: {cards}, {cpus}")
    click.echo(TERMS)
    if _make(changes_to_join(workers, python=python), dry_run=dry_run, yes=yes):
        tidying = "" if file.resolve() == CREDENTIAL else f"You can delete {file}. "
        click.echo(
            f"{credential.name} has joined, and `cuda-farm machine list` will soon show it. "
            f"{tidying}To undo all this: sudo cuda-farm machine leave"
        )


@machine.command()
@dry_run_option
@yes_option
def leave(dry_run: bool, yes: bool) -> None:
    """Undo `join`. Run it with sudo, on the machine."""
    if sys.platform != "linux":
        raise FarmError("Only a Linux machine can have joined. Run this there.")
    from cuda_farm.farm.machines.joining import changes_to_leave

    if _make(changes_to_leave(), dry_run=dry_run, yes=yes):
        click.echo("This machine has left. `cuda-farm machine remove` ends its access to the farm.")


@machine.command("list")
@json_option
@target_options
def list_machines(target: Target, as_json: bool) -> None:
    """Show each machine's state, cards, job and certificate."""
    from cuda_farm.farm.machines.roster import Roster

    listing = Roster(chosen_farm(target).deployment).listing()
    if as_json:
        click.echo(json.dumps(listing, indent=2))
        return
    rows = [
        (
            row["name"],
            row["fleet"],
            row["state"],
            f"{row['gpus']} x {row['gpu_memory_gib']} GiB" if row["gpus"] else "none",
            " ".join(row["jobs"]),
            (row["certificate_expires"] or "unknown")[:10],
        )
        for row in listing["machines"]
    ]
    headings = ("Machine", "Fleet", "State", "Cards", "Job", "Certificate expires")
    print_table(headings, rows, if_empty="No machines yet. Add one with `cuda-farm machine add`.")


@machine.command()
@click.argument("name")
@click.option("--now", is_flag=True, help="End its access at once. Its job moves elsewhere.")
@target_options
def remove(target: Target, name: str, now: bool) -> None:
    """Revoke a machine's credential, let its task end, and delete its workers."""
    from cuda_farm.farm.machines.removal import remove_machine
    from cuda_farm.farm.machines.roster import Roster

    said: set[str] = set()

    def on_wait(jobs: list[str]) -> None:
        for job in (job for job in jobs if job not in said):
            said.add(job)
            click.echo(
                f"{name} takes no new work. Waiting for its task of {job}. Until then it keeps "
                "its access to the farm; --now doesn't wait."
            )

    roster = Roster(chosen_farm(target).deployment)
    if not remove_machine(roster, name, drain=not now, on_wait=on_wait):
        raise FarmError(
            f"The workers of {name} are deleted, but this computer has no certificate of it to "
            "revoke. Unless that is revoked, it can join again. Run this where it was added."
        )
    click.echo(f"Removed {name}. To tidy that machine, run there: sudo cuda-farm machine leave")


@machine.command()
@target_options
def authority(target: Target) -> None:
    """Print the certificate that the console template asks for, creating it if need be."""
    from cuda_farm.farm.machines.authority import Authority

    own = Authority(target.stack_name)
    lines = own.ensure().splitlines()
    click.echo(f"Its private key stays in {own.folder}. Keep a backup of that folder.", err=True)
    click.echo(" ".join(lines[1:-1]))


def _make(changes: list[Change], *, dry_run: bool, yes: bool) -> bool:
    """Returns whether it changed anything."""
    if not changes:
        click.echo("There is nothing to change.")
        return False
    click.echo("\nThe changes to this machine:")
    click.echo("".join(f"  {change.description}\n" for change in changes))
    if dry_run:
        return False
    if os.geteuid():
        # sudo has a PATH of its own, which lacks a virtual environment's commands.
        again = shell_line(["sudo", str(Path(sys.argv[0]).absolute()), *sys.argv[1:]])
        raise FarmError(f"Nothing was changed, as that takes root. Run: {again}")
    if not (yes or confirmed("Go on?")):
        raise FarmError("Nothing was changed. To go on without being asked, pass --yes.")
    for change in changes:
        try:
            change.make()
        except (OSError, LookupError) as error:
            raise FarmError(
                f"This failed: {change.description}\n{error}\nMend that, and run the command again."
            ) from None
    return True
