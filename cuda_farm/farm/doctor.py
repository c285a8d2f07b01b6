"""Checks that a deployment can succeed. It creates nothing."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.config import FarmConfig, check_region, config_warnings
from cuda_farm.core.aws import error_code
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.account import AWS_ERRORS, Account, explain, is_denied, paged
from cuda_farm.farm.checks import Check
from cuda_farm.farm.deployment import describe_stack, is_own_stack, stack_outputs
from cuda_farm.farm.quotas import check_quotas
from cuda_farm.project import cdk


def run_checks(account: Account, config: FarmConfig, config_path: Path | None) -> Iterator[Check]:
    yield from _check_tools()
    try:
        check_region(account.region, config_path=config_path)
        yield Check("ok", f"Region: {account.region}")
        for warning in config_warnings(config, region=account.region):
            yield Check("warning", warning)
        yield from _check_account(account, config)
    except FarmError as error:
        yield Check("failed", str(error))
    except AWS_ERRORS as error:
        yield Check("failed", explain(error))
    else:
        return
    yield Check("unknown", "The remaining checks of the stack, bucket and quotas weren't made.")


def _check_tools() -> Iterator[Check]:
    node = cdk.version_of(shutil.which("node"))
    found = ".".join(map(str, node)) if node else "not found"
    if (node or ()) < cdk.MIN_NODE_VERSION:
        yield Check("failed", f"Node.js: {found}. Install 20 or later from https://nodejs.org.")
    else:
        yield Check("ok", f"Node.js: {found}")
    command = cdk.cdk_command()
    if command is None:
        fix = f"npm install -g aws-cdk@{cdk.CDK_VERSION}"
        yield Check("failed", f"CDK: no recent cdk, and no npx to fetch one. Run: {fix}")
    elif len(command) > 1:
        yield Check("ok", f"CDK: no recent one is installed, so npx will fetch {cdk.CDK_VERSION}")
    else:
        yield Check("ok", f"CDK: {command[0]}")


def _check_account(account: Account, config: FarmConfig) -> Iterator[Check]:
    identity = account.client("sts").get_caller_identity()
    yield Check("ok", f"Credentials: {identity['Arn']}")
    outputs = None
    try:
        stack = describe_stack(account, config.stack_name)
    except ClientError as error:
        yield _unknown_if_denied(f"Stack {config.stack_name}", error)
    else:
        outputs = stack_outputs(stack or {})
        yield _check_stack(config.stack_name, stack)
    if config.bucket:
        yield _check_bucket(account, config.bucket, owner=identity["Account"])
    if config.monitor and outputs is not None and "MonitorId" not in outputs:
        yield _check_no_monitor(account)
    yield from check_quotas(account, config, outputs)


def _unknown_if_denied(subject: str, error: ClientError) -> Check:
    if not is_denied(error):
        raise error
    return Check("unknown", f"{subject}: you may not call {error.operation_name}.")


def _check_stack(name: str, stack: dict[str, Any] | None) -> Check:
    if stack is None:
        return Check("ok", f"Stack {name}: not deployed yet")
    status = stack["StackStatus"]
    if not is_own_stack(stack):
        return Check("failed", f"Stack {name}: not cuda-farm's. Set another `stack_name`.")
    if status.endswith("IN_PROGRESS") and status != "REVIEW_IN_PROGRESS":
        return Check("failed", f"Stack {name}: {status}. Wait for that to finish.")
    return Check(
        "ok" if status in ("CREATE_COMPLETE", "UPDATE_COMPLETE") else "warning",
        f"Stack {name}: {status}",
    )


def _check_bucket(account: Account, bucket: str, *, owner: str) -> Check:
    try:
        reply = account.client("s3").head_bucket(Bucket=bucket, ExpectedBucketOwner=owner)
    except ClientError as error:
        if error_code(error) in ("404", "NoSuchBucket"):
            fix = "Correct `bucket` in farm.yaml, or remove it to have one created."
            return Check("failed", f"Bucket {bucket}: doesn't exist. {fix}")
        if not is_denied(error):
            raise
        # S3 answers both cases alike.
        return Check("unknown", f"Bucket {bucket}: another account's, or you may not list it.")
    region = reply.get("BucketRegion", account.region)
    if region != account.region:
        return Check(
            "failed",
            f"Bucket {bucket}: in {region}, where workers wouldn't find its conda "
            f"channel. Use one in {account.region}, or set `region: {region}`.",
        )
    return Check("ok", f"Bucket {bucket}: exists")


def _check_no_monitor(account: Account) -> Check:
    try:
        existing = next(paged(account.client("deadline"), "list_monitors"), None)
    except ClientError as error:
        return _unknown_if_denied("Monitor", error)
    if existing is None:
        return Check("ok", "Monitor: the region has none yet")
    return Check(
        "failed",
        f"Monitor: a region holds one, and {existing['url']} is there. It serves this farm too, so "
        "remove `monitor` from farm.yaml.",
    )
