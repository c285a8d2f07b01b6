"""The Lambda function that gives an empty conda channel its index. Inlined in the template.

Conda clients refuse a channel that has no noarch/repodata.json. That is the only file to write:
a compressed or sharded index would go stale and hide packages that are published later.
"""

import json
import time
import urllib.request
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

EMPTY_INDEX = {"info": {"subdir": "noarch"}, "packages": {}, "packages.conda": {}}
# A new IAM grant takes some seconds to reach S3, and a concurrent write is worth a retry.
PASSING_ERRORS = ("AccessDenied", "ConditionalRequestConflict")
RETRY_PAUSES = (1, 2, 4, 8)
# Short enough that the function always has time left to answer.
S3_CONFIG = Config(connect_timeout=5, read_timeout=10, retries={"total_max_attempts": 2})


def handler(event: dict[str, Any], context: object) -> None:
    failure = ""
    try:
        if event["RequestType"] != "Delete":
            properties = event["ResourceProperties"]
            failure = initialize(properties["Bucket"], properties["Key"])
    except Exception as error:  # without an answer the stack would wait for its timeout
        failure = f"Couldn't initialize the conda channel: {error!r}"
    answer(event, failure)


def initialize(bucket: str, key: str) -> str:
    """Writes the index unless there is one. Returns why it couldn't, or nothing."""
    s3 = boto3.client("s3", config=S3_CONFIG)
    for pause in (*RETRY_PAUSES, 0):
        try:
            s3.put_object(
                Bucket=bucket,
                Key=key,
                Body=json.dumps(EMPTY_INDEX).encode(),
                ContentType="application/json",
                IfNoneMatch="*",
            )
        except ClientError as error:
            code, detail = error.response["Error"]["Code"], str(error)
        else:
            return ""
        if code not in PASSING_ERRORS:
            break
        time.sleep(pause)
    return {
        "PreconditionFailed": "",
        "NoSuchBucket": f"The bucket {bucket} doesn't exist. Create it, correct its name, or "
        "name no bucket to have one created.",
        "AccessDenied": f"Access to s3://{bucket}/{key} was denied. The bucket must belong to this "
        f"account, and its policy and encryption key must allow the farm's roles. {detail}",
    }.get(code, f"Couldn't write s3://{bucket}/{key}. {detail}")


def answer(event: dict[str, Any], failure: str) -> None:
    body = {
        "Status": "FAILED" if failure else "SUCCESS",
        "Reason": failure[:600],  # an answer holds 4,096 bytes, escapes included
        "PhysicalResourceId": event.get("PhysicalResourceId", "conda-channel"),
        **{name: event[name] for name in ("StackId", "RequestId", "LogicalResourceId")},
    }
    print(json.dumps(body))
    # The address is signed for an empty content type.
    request = urllib.request.Request(
        event["ResponseURL"], json.dumps(body).encode(), {"Content-Type": ""}, method="PUT"
    )
    for pause in RETRY_PAUSES:
        try:
            urllib.request.urlopen(request, timeout=10).close()
        except OSError as error:
            print(f"Couldn't answer CloudFormation: {error}")
            time.sleep(pause)
        else:
            return
    raise RuntimeError("CloudFormation got no answer")  # Lambda then runs the event again
