"""The service retries a failed task as it does an interrupted one. Only the second builds again."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from farm_build.rattler_build import BuildFailed


@contextmanager
def failing_once() -> Iterator[None]:
    if not (bucket := os.environ.get("DEADLINE_JA_S3_BUCKET")):
        yield
        return
    import boto3  # which a local build is spared
    from botocore.exceptions import BotoCoreError, ClientError

    key = "{DEADLINE_JA_ROOT_PREFIX}/FailedBuilds/{DEADLINE_JOB_ID}.json".format_map(os.environ)
    s3 = boto3.client("s3")
    with suppress(BotoCoreError, ClientError):
        earlier = json.load(s3.get_object(Bucket=bucket, Key=key)["Body"])
        say("\n".join(["This build has failed, and isn't repeated. It ended:", *earlier["lines"]]))
        raise FarmError(earlier["reason"])
    try:
        yield
    except BuildFailed as failure:
        record = json.dumps({"reason": str(failure), "lines": failure.last_lines})
        with suppress(BotoCoreError, ClientError):
            s3.put_object(Bucket=bucket, Key=key, Body=record.encode())
        raise
