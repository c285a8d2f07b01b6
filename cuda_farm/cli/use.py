"""cuda-farm use"""

import click

from cuda_farm.cli.options import target_options
from cuda_farm.farm.target import Target, find_farm


@click.command()
@target_options
def use(target: Target) -> None:
    """Make the farm the default, for cuda-farm and for the `deadline` client."""
    use_farm(find_farm(target))
    click.echo("Next: cuda-farm run gpu_test, or deadline bundle submit job_bundles/gpu_test")


def use_farm(target: Target) -> None:
    from cuda_farm.farm.client_settings import current_profile, save_as_defaults
    from cuda_farm.farm.default_farm import remember_default
    from cuda_farm.farm.target import farm_that_wins_over

    deployment = target.deployment
    earlier_profile = current_profile()
    save_as_defaults(deployment)
    remember_default(deployment)
    click.echo(
        f"The default farm, also for the deadline client, is now {deployment}:\n"
        f"  farm   {deployment.farm_id}\n"
        f"  queue  {deployment.queue_ids[deployment.default_queue]}"
    )
    if current_profile() != earlier_profile:
        click.echo(f"  profile  {current_profile()}, instead of {earlier_profile}")
    if other := farm_that_wins_over(deployment):
        click.secho(
            f"Warning: {other} has the default name, so it wins wherever no farm.yaml or --stack "
            "names this one.",
            fg="yellow",
        )
