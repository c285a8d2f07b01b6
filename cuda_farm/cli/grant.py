"""cuda-farm grant"""

import click

from cuda_farm.cli.options import chosen_farm, target_options
from cuda_farm.farm.target import Target

LEVELS = ("viewer", "contributor", "manager", "owner")


@click.command()
@click.argument("name", metavar="USER")
@click.option(
    "--level", type=click.Choice(LEVELS, case_sensitive=False), default="owner", show_default=True
)
@click.option("--group", is_flag=True, help="USER is a group, even if a user has that name too.")
@click.option(
    "--identity-center-region",
    metavar="REGION",
    help="Where Identity Center is.  [default: the monitor's, or the farm's]",
)
@target_options
def grant(
    target: Target, name: str, level: str, group: bool, identity_center_region: str | None
) -> None:
    """Give an Identity Center user or group access to the farm.

    USER is a user name, an email address or a group's name.
    """
    from cuda_farm.farm.members import grant_access

    target = chosen_farm(target)
    given = grant_access(
        target.deployment,
        name.strip(),
        level=level,
        group=group,
        directory_region=identity_center_region,
    )
    click.echo(f"The {given.kind} {name} now has {level} access to {target.stack_name}.")
    if given.monitor_url:
        click.echo(f"They sign in at https://{given.monitor_url.removeprefix('https://')}")
    else:
        click.echo("They need a monitor to sign in to. Add `monitor` to farm.yaml, and deploy.")
