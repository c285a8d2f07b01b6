"""The stack's outputs. The `cuda-farm` command finds the farm through them."""

from aws_cdk import Aws, CfnOutput, Stack

from cuda_farm.names import FLEET_OUTPUT_PREFIX, fleet_key
from stacks.farm import CudaFarm


def add_outputs(stack: Stack, farm: CudaFarm) -> None:
    farm_id = farm.resource.attr_farm_id
    outputs = {
        "FarmId": farm_id,
        "CondaEnvironmentId": farm.conda_environment.attr_queue_environment_id,
        "BucketName": farm.bucket.name,
        "CondaChannel": farm.channel.url,
    }
    for name, queue in farm.queues.items():
        outputs[f"{name.capitalize()}QueueId"] = queue.resource.attr_queue_id
    for name, fleet in farm.fleets.items():
        outputs[FLEET_OUTPUT_PREFIX + fleet_key(name)] = fleet.resource.attr_fleet_id
    for name, budget in farm.budgets.items():
        outputs[f"{name.capitalize()}BudgetId"] = budget.resource.attr_budget_id
    if farm.monitor:
        outputs["MonitorId"] = farm.monitor.resource.attr_monitor_id
        outputs["MonitorUrl"] = farm.monitor.resource.attr_url
    this_farm = f"--stack {Aws.STACK_NAME} --region {Aws.REGION}"
    outputs["NextCommand"] = f"cuda-farm run gpu_test {this_farm}"
    outputs["UseCommand"] = f"cuda-farm use {this_farm}"
    outputs["SubmitCommand"] = (
        f"deadline bundle submit job_bundles/gpu_test --region {Aws.REGION} "
        f"--farm-id {farm_id} --queue-id {outputs['CudaQueueId']}"
    )
    for name, value in outputs.items():
        CfnOutput(stack, name, value=value)
