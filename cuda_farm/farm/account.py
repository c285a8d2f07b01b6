"""The user's AWS credentials and region, and plain words for what goes wrong with them."""

import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from s3transfer.exceptions import RetriesExceededError

from cuda_farm.core.aws import DENIED, error_code

CDK_FALLBACK_REGION = "us-east-1"
CLIENT_CONFIG = Config(
    retries={"mode": "standard"}, connect_timeout=10, read_timeout=30, max_pool_connections=40
)

_EXPIRED_CODES = ("ExpiredToken", "ExpiredTokenException", "RequestExpired")
_INVALID_CODES = (
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)
_SIGN_IN = (
    "Sign in again (`aws login`, `aws sso login` or `aws configure`), or choose another --profile."
)
_SESSION_ENDED = (
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
    exceptions.LoginRefreshRequired,
    exceptions.LoginTokenLoadError,
)
_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)

# Threads may share a client, but a session can make only one at a time.
CLIENT_LOCK = threading.Lock()

EXPIRED = f"Your AWS credentials have expired. {_SIGN_IN}"
AWS_ERRORS = (exceptions.BotoCoreError, exceptions.ClientError)


@dataclass(frozen=True, kw_only=True)
class Account:
    """Chooses the profile and region as the cdk command does, so that both find one stack."""

    profile: str | None = None
    chosen_region: str | None = None

    @cached_property
    def session(self) -> boto3.Session:
        return boto3.Session(profile_name=self.profile)

    @property
    def region(self) -> str:
        from_settings = os.environ.get("AWS_REGION") or self.session.region_name
        return self.chosen_region or from_settings or CDK_FALLBACK_REGION

    @property
    def profile_in_use(self) -> str | None:
        """Keys in the environment win over AWS_PROFILE, but not over --profile."""
        if self.profile or "AWS_ACCESS_KEY_ID" in os.environ:
            return self.profile
        return os.environ.get("AWS_PROFILE")

    def client(self, service: str, *, region: str | None = None) -> Any:
        region = region or self.region
        with CLIENT_LOCK:
            return self.session.client(service, region_name=region, config=CLIENT_CONFIG)

    @property
    def cli_options(self) -> list[str]:
        """What points the `aws` command here."""
        return ["--region", self.region, *(["--profile", self.profile] if self.profile else [])]


def paged(client: Any, operation: str, **request: Any) -> Iterator[dict[str, Any]]:
    """The items of every page of a listing."""
    pages = client.get_paginator(operation).paginate(**request)
    for page in pages:
        yield from pages.result_keys[0].search(page) or []


def is_denied(error: BaseException) -> bool:
    return error_code(error) in DENIED


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def aws_cause(error: BaseException) -> Exception | None:
    """The error from AWS behind `error`. The deadline client wraps them in its own."""
    return next((link for link in _chain(error) if isinstance(link, AWS_ERRORS)), None)


def is_transient(error: BaseException) -> bool:
    cause = aws_cause(error)
    if cause is None:
        return any(isinstance(link, RetriesExceededError) for link in _chain(error))  # a download
    if isinstance(cause, exceptions.ClientError):
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status == 429 or status >= 500 or "Throttl" in error_code(cause)
    # A certificate that isn't trusted now won't be later.
    return isinstance(cause, _NETWORK_ERRORS) and "CERTIFICATE" not in str(cause)


def explain(error: Exception) -> str:
    """One of AWS_ERRORS, with what to do about it."""
    code = error_code(error)
    if code in _EXPIRED_CODES or isinstance(error, _SESSION_ENDED):
        return EXPIRED
    if code in _INVALID_CODES:
        return f"AWS doesn't recognize your credentials. {_SIGN_IN}"
    if isinstance(error, exceptions.NoCredentialsError):
        return "No AWS credentials were found. Run `aws configure`, or choose a --profile."
    if isinstance(error, exceptions.ProfileNotFound):
        return f"{error}. `aws configure list-profiles` shows the ones that you have."
    if isinstance(error, _NETWORK_ERRORS):
        return f"AWS can't be reached. Check your network, and try again. ({error})"
    if isinstance(error, exceptions.ClientError):
        detail = re.sub(r"\s+", " ", error.response["Error"].get("Message", code)).rstrip(".")
        if is_denied(error):
            return (
                f"AWS denied {error.operation_name}: {detail}. Ask your administrator for that "
                "permission, or choose another --profile."
            )
        return f"AWS refused {error.operation_name}: {detail}."
    return str(error)


def message_for(error: Exception) -> str | None:
    """What to tell the user of an error that they can mend. None for any other, which is a bug."""
    if cause := aws_cause(error):
        return explain(cause)
    if isinstance(error, RuntimeError) and "credentials are still expired" in str(error):
        return EXPIRED  # botocore has no class for this
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    # The deadline client's own errors are written for users, and share no base class.
    if type(error).__module__.startswith("deadline."):
        return str(error)
    return None
