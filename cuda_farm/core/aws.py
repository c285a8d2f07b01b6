"""AWS clients for a job, which has the queue's role, and what all users of S3 need."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from cuda_farm.core.errors import AccessDenied, Unreachable

# Short, as the callers try again themselves and a spot notice leaves two minutes.
_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 3},
    connect_timeout=5,
    read_timeout=20,
    max_pool_connections=40,
)
# Parts and reads that are four times boto3's take a third less CPU. awscrt's client takes no less,
# and 500 MB of RAM.
TRANSFER = TransferConfig(
    max_concurrency=8,
    multipart_chunksize=2**25,
    io_chunksize=2**20,
    max_io_queue=8,
    preferred_transfer_client="classic",
)
MISSING = ("404", "NoSuchKey")
DENIED = ("403", "AccessDenied", "AccessDeniedException")

_lock = threading.Lock()


@functools.cache
def client(service: str, region: str | None = None) -> Any:
    with _lock:  # clients may be shared between threads, but not made by several at once
        return boto3.client(service, region_name=region, config=_CONFIG)


def error_code(error: BaseException | None) -> str:
    return str(error.response["Error"].get("Code", "")) if isinstance(error, ClientError) else ""


@contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        # boto3 wraps the error of a managed upload in one of its own.
        if error_code(error) in DENIED or error_code(error.__context__) in DENIED:
            raise AccessDenied(
                f"The queue's role was denied access: {str(error).rstrip('.')}. Check the bucket's "
                "policy and its KMS key, or run `cuda-farm up` to restore the role."
            ) from error
        raise Unreachable(str(error)) from error


def split_address(address: str) -> tuple[str, str]:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    return bucket, key


def read_object(s3: Any, bucket: str, key: str) -> bytes | None:
    """None if there is no such object."""
    with translating_errors(), suppress(s3.exceptions.NoSuchKey):
        return bytes(s3.get_object(Bucket=bucket, Key=key)["Body"].read())
    return None
