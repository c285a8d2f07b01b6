"""cuda-farm up"""

import click

from cuda_farm.cli.doctor import require_health
from cuda_farm.cli.options import Target, target_options
from cuda_farm.cli.use import use_farm
from cuda_farm.errors import FarmError


@click.command()
@target_options
@click.option("--skip-doctor", is_flag=True, help="Deploy without the checks.")
def up(target: Target, skip_doctor: bool) -> None:
    """Check, deploy or update the farm, and make it the default."""
    from cuda_farm import cdk
    from cuda_farm.deployment import describe_stack, require_farm_stack
    from cuda_farm.stack_events import explain_failure, latest_event_id

    if not skip_doctor:
        require_health(target)
    account, stack_name = target.checked_account, target.stack_name
    earlier = None
    if stack := describe_stack(account, stack_name):
        require_farm_stack(stack)
        earlier = latest_event_id(account, stack_name)
    context = {
        "config": str(target.config_path) if target.config_path else None,
        "stack_name": stack_name,
        "region": account.region,
        "warnings": skip_doctor,  # else doctor has shown them
    }
    with cdk.synthesized(context) as assembly:
        deployed = cdk.deploy(assembly, profile=target.profile)
    if not deployed:
        why = explain_failure(account, stack_name, after_event=earlier)
        raise FarmError(f"The deployment failed. {why or 'cdk gave its reason above.'}")
    use_farm(target)
    click.echo(f"Next: {target.command('run', 'gpu_test')}")
