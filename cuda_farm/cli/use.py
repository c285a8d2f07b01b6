"""cuda-farm use"""

import click

from cuda_farm.cli.options import Target, target_options


@click.command()
@target_options
def use(target: Target) -> None:
    """Make the farm and its CUDA queue the `deadline` client's defaults."""
    use_farm(target)
    click.echo("Next: deadline bundle submit job_bundles/gpu_test")


def use_farm(target: Target) -> None:
    from cuda_farm.client_settings import current_profile, save_as_defaults

    deployment = target.deployment
    earlier_profile = current_profile()
    save_as_defaults(deployment)
    click.echo(
        f"The deadline client now uses {deployment.stack_name} in {deployment.account.region}:\n"
        f"  farm   {deployment.farm_id}\n"
        f"  queue  {deployment.queue_ids['cuda']}"
    )
    if current_profile() != earlier_profile:
        click.echo(f"  profile  {current_profile()}, instead of {earlier_profile}")
