"""A farm's outputs, through which the `cuda-farm` command finds it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aws_cdk import Aws, CfnOutput, Stack
from constructs import Construct

from cuda_farm.config.names import (
    FLEET_OUTPUT_PREFIX,
    MACHINE_ROLE_OUTPUT_PREFIX,
    fleet_key,
    output_prefix,
)

if TYPE_CHECKING:
    from cuda_farm.constructs.farm import CudaFarm

_NAMED_OUTPUTS = "Outputs"


def add_named_outputs(farm: CudaFarm) -> None:
    """Each starts with the farm's path in its stack, as in `GpuFarmId`, so several farms fit."""
    name = output_prefix(farm.node.path.removeprefix(Stack.of(farm).node.path))
    scope = Construct(farm, _NAMED_OUTPUTS)
    for key, value in _outputs(farm, options=f" --farm {name}").items():
        CfnOutput(scope, key, value=value, key=name + key)


def add_outputs(stack: Stack, farm: CudaFarm) -> None:
    """For a stack's only farm: the plain names, such as `FarmId`, instead."""
    farm.node.try_remove_child(_NAMED_OUTPUTS)
    for key, value in _outputs(farm, options="").items():
        CfnOutput(stack, key, value=value)


def _outputs(farm: CudaFarm, *, options: str) -> dict[str, str]:
    farm_id = farm.farm_id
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
    if farm.machines:
        outputs["DefaultQueue"] = farm.default_queue
        outputs["MachineAnchorArn"] = farm.machines.anchor.attr_trust_anchor_arn
        outputs["MachineProfileArn"] = farm.machines.profile.attr_profile_arn
        for name, role in farm.machines.roles.items():
            outputs[MACHINE_ROLE_OUTPUT_PREFIX + fleet_key(name)] = role.role_arn
    if farm.monitor:
        outputs["MonitorId"] = farm.monitor.resource.attr_monitor_id
        outputs["MonitorUrl"] = farm.monitor.resource.attr_url
    this_farm = f"--stack {Aws.STACK_NAME}{options} --region {Aws.REGION}"
    outputs["NextCommand"] = f"cuda-farm run gpu_test {this_farm}"
    outputs["UseCommand"] = f"cuda-farm use {this_farm}"
    outputs["SubmitCommand"] = (
        f"deadline bundle submit job_bundles/gpu_test --region {Aws.REGION} "
        f"--farm-id {farm_id} --queue-id {farm.queues[farm.default_queue].resource.attr_queue_id}"
    )
    return outputs
