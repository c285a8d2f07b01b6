"""cuda-farm up"""

import click

from cuda_farm.cli.doctor import require_health
from cuda_farm.cli.init import warn_if_outdated
from cuda_farm.cli.options import target_options
from cuda_farm.cli.use import use_farm
from cuda_farm.farm.target import Target


@click.command()
@target_options
@click.option("--skip-doctor", is_flag=True, help="Deploy without the checks.")
def up(target: Target, skip_doctor: bool) -> None:
    """Check, deploy or update the farm, and make it the default."""
    from cuda_farm.farm.deploying import deploy_farm

    warn_if_outdated()
    if not skip_doctor:
        require_health(target)
    click.echo(f"Deploying {target.stack_name} in {target.checked_account.region}.")
    deploy_farm(target, show_warnings=skip_doctor)  # else doctor has shown them
    use_farm(target)
    click.echo(f"Next: {target.command('run', 'gpu_test')}")
