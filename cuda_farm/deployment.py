"""A deployed farm, found through its stack's outputs."""

from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.aws import Account, error_code
from cuda_farm.errors import FarmError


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

    @property
    def bucket(self) -> str:
        return self.outputs["BucketName"]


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


def find_deployment(account: Account, stack_name: str) -> Deployment:
    stack = describe_stack(account, stack_name)
    if stack is None:
        raise FarmError(
            f"There is no stack named {stack_name} in {account.region}. Deploy it first, or say "
            "where it is with --stack, --region or --profile."
        )
    outputs = stack_outputs(stack)
    if "CudaQueueId" in outputs:
        return Deployment(account=account, stack_name=stack_name, outputs=outputs)
    status = stack["StackStatus"]
    if status.endswith("IN_PROGRESS"):
        advice = "Wait for it to finish."
    elif status in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
        advice = "cuda-farm didn't deploy it; name the right one with --stack."
    else:
        advice = "Its deployment failed: deploy it again."
    raise FarmError(f"The stack {stack_name} ({status}) holds no farm. {advice}")
