"""A deployed farm, found through its stack's outputs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.aws import AWS_ERRORS, Account, error_code
from cuda_farm.errors import FarmError
from cuda_farm.names import STACK_DESCRIPTION_PREFIX
from cuda_farm.regions import REGIONS


@dataclass(frozen=True, kw_only=True)
class Deployment:
    account: Account
    stack_name: str
    outputs: dict[str, str]

    @property
    def farm_id(self) -> str:
        return self.outputs["FarmId"]

    @property
    def queue_ids(self) -> dict[str, str]:
        return {"cuda": self.outputs["CudaQueueId"], "build": self.outputs["BuildQueueId"]}


def describe_stack(account: Account, stack_name: str) -> dict[str, Any] | None:
    try:
        stacks = account.client("cloudformation").describe_stacks(StackName=stack_name)["Stacks"]
    except ClientError as error:
        # CloudFormation has no code of its own for this.
        if error_code(error) == "ValidationError" and "does not exist" in str(error):
            return None
        raise
    return dict(stacks[0]) if stacks[0]["StackStatus"] != "DELETE_COMPLETE" else None


def stack_outputs(stack: dict[str, Any]) -> dict[str, str]:
    return {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])}


def is_farm_stack(stack: dict[str, Any]) -> bool:
    # A stack that was never created holds nothing to harm, and may have no description yet.
    is_empty = stack["StackStatus"] in ("REVIEW_IN_PROGRESS", "ROLLBACK_COMPLETE")
    is_described = stack.get("Description", "").startswith(STACK_DESCRIPTION_PREFIX)
    return is_empty or is_described or "CudaQueueId" in stack_outputs(stack)


def require_farm_stack(stack: dict[str, Any]) -> None:
    if not is_farm_stack(stack):
        raise FarmError(
            f"The stack {stack['StackName']} holds no farm: cuda-farm didn't deploy it. Name "
            "another with --stack, or `stack_name` in farm.yaml."
        )


def require_stack(account: Account, stack_name: str) -> dict[str, Any]:
    if stack := describe_stack(account, stack_name):
        return stack
    if region := _region_with(account, stack_name):
        advice = f"There is one in {region}: pass --region {region}, or set `region` in farm.yaml."
    else:
        advice = "Deploy it with `cuda-farm up`, or say where it is with --stack or --profile."
    raise FarmError(f"There is no stack named {stack_name} in {account.region}. {advice}")


def find_deployment(account: Account, stack_name: str) -> Deployment:
    stack = require_stack(account, stack_name)
    require_farm_stack(stack)
    outputs, status = stack_outputs(stack), stack["StackStatus"]
    if "CudaQueueId" not in outputs:
        advice = (
            "Wait for it to finish." if "IN_PROGRESS" in status else "Run `cuda-farm up` again."
        )
        raise FarmError(f"The stack {stack_name} is {status}, so it has no farm yet. {advice}")
    return Deployment(account=account, stack_name=stack_name, outputs=outputs)


def _region_with(account: Account, stack_name: str) -> str | None:
    def has_stack(client: Any) -> bool:
        try:
            return bool(client.describe_stacks(StackName=stack_name)["Stacks"])
        except AWS_ERRORS:  # it isn't there, or that region is closed to this user
            return False

    others = [region for region in REGIONS if region != account.region]
    clients = [account.client("cloudformation", region=region) for region in others]
    with ThreadPoolExecutor(len(others)) as pool:
        return next(compress(others, pool.map(has_stack, clients)), None)
