"""Deletes a farm's stack, and finds what outlives it."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.core.console import duration
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.account import AWS_ERRORS, Account, is_denied, is_transient, paged
from cuda_farm.farm.deployment import describe_stack, stack_outputs
from cuda_farm.farm.machines.removal import removing_machines
from cuda_farm.farm.stack_events import explain_failure, latest_event_id

POLL_SECONDS = 3
DELETION_SECONDS = 3600


def created_bucket(account: Account, stack: dict[str, Any]) -> str | None:
    return _physical_id(account, stack, "AWS::S3::Bucket")


def log_prefix(account: Account, stack: dict[str, Any]) -> str | None:
    """That of the farm's log groups, which outlive it."""
    farm = stack_outputs(stack).get("FarmId") or _physical_id(account, stack, "AWS::Deadline::Farm")
    return farm and f"/aws/deadline/{farm.rpartition('/')[2]}/"


def _physical_id(account: Account, stack: dict[str, Any], kind: str) -> str | None:
    """A stack that failed has no outputs, but does leave its bucket and its logs."""
    client = account.client("cloudformation")
    for resource in paged(client, "list_stack_resources", StackName=stack["StackId"]):
        if resource["ResourceType"] == kind and resource.get("PhysicalResourceId"):
            return str(resource["PhysicalResourceId"])
    return None


def delete_stack(
    account: Account, stack_id: str, *, on_wait: Callable[[list[str]], None] = lambda _: None
) -> None:
    """What `cdk destroy` does, but it also works on a console stack, and needs no Node.

    `on_wait` is told which resources are being deleted.
    """
    with removing_machines(account, describe_stack(account, stack_id) or {}):
        _delete_and_wait(account, stack_id, on_wait)


def _delete_and_wait(account: Account, stack_id: str, on_wait: Callable[[list[str]], None]) -> None:
    earlier = latest_event_id(account, stack_id)
    account.client("cloudformation").delete_stack(StackName=stack_id)
    deadline = time.monotonic() + DELETION_SECONDS
    deleting: list[str] = []
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        try:
            stack = describe_stack(account, stack_id)
            deleting = _being_deleted(account, stack_id) if stack else []
        except AWS_ERRORS as error:
            if is_transient(error):  # the deletion goes on regardless
                continue
            raise
        if stack is None:
            return
        if stack["StackStatus"] != "DELETE_IN_PROGRESS":
            why = explain_failure(account, stack_id, after_event=earlier)
            why = why or stack.get("StackStatusReason", stack["StackStatus"])
            raise FarmError(f"The stack wasn't fully deleted. {why}")
        on_wait(deleting)
    raise FarmError(
        f"After {duration(DELETION_SECONDS)}, CloudFormation is still deleting "
        f"{', '.join(deleting) or 'the stack'}. It goes on by itself, and workers are billed until "
        "their fleet has gone. Look at the fleet in the Deadline Cloud console."
    )


def _being_deleted(account: Account, stack_id: str) -> list[str]:
    resources = paged(account.client("cloudformation"), "list_stack_resources", StackName=stack_id)
    return [
        r["LogicalResourceId"] for r in resources if r["ResourceStatus"] == "DELETE_IN_PROGRESS"
    ]


def what_remains(
    account: Account, stack: dict[str, Any], *, bucket: str | None
) -> Iterator[tuple[str, list[str] | None]]:
    """Each thing that is left, and the `aws` arguments that would delete it."""
    outputs = stack_outputs(stack)
    if bucket:
        text = f"The bucket {bucket}, with your job files, checkpoints and packages"
        yield text, ["s3", "rb", "--force", f"s3://{bucket}"]
    elif "BucketName" in outputs:
        folders = "DeadlineCloud/, DeadlineCloudPkgBld/ and Conda/"
        yield f"The folders {folders} in your bucket {outputs['BucketName']}", None
    if not (prefix := log_prefix(account, stack)):
        return
    try:
        for group in paged(
            account.client("logs"), "describe_log_groups", logGroupNamePrefix=prefix
        ):
            name = group["logGroupName"]
            yield f"The log group {name}", ["logs", "delete-log-group", "--log-group-name", name]
    except ClientError as error:
        if not is_denied(error):
            raise
        yield f"The log groups under {prefix}, which you may not list", None
