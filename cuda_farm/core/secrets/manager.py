"""Fetches Secrets Manager secrets, and knows what to hide from logs."""

import json
from collections.abc import Iterable
from contextlib import suppress

from botocore.exceptions import ClientError, NoCredentialsError, NoRegionError

from cuda_farm.core.aws import DENIED, client, error_code, translating_errors
from cuda_farm.core.errors import FarmError

# A shorter part of a secret, such as a port or a user's name, would blot out ordinary text.
MIN_PART_CHARACTERS = 8


def fetch_secrets(names: dict[str, str]) -> dict[str, str]:
    with translating_errors():
        return {variable: _fetch(variable, name) for variable, name in names.items()}


def region_of(name: str) -> str | None:
    return name.split(":")[3] if name.startswith("arn:") and name.count(":") > 5 else None


def not_allowed(variable: str) -> FarmError:
    # The secret's name isn't repeated, in case its value was typed there by mistake.
    return FarmError(
        f"The secret for {variable}: jobs may not read it. --secret takes a name in Secrets "
        "Manager, which `secrets:` in farm.yaml must list. Add it, and run `cuda-farm up`."
    )


def _fetch(variable: str, name: str) -> str:
    try:
        reply = client("secretsmanager", region_of(name)).get_secret_value(SecretId=name)
    except (NoCredentialsError, NoRegionError):
        raise FarmError(
            f"The secret for {variable} needs AWS credentials and a region. For a local run, "
            f"export {variable} instead."
        ) from None
    except ClientError as error:
        if error_code(error) in DENIED and "kms" not in str(error).lower():
            raise not_allowed(variable) from None
        if error.response["ResponseMetadata"].get("HTTPStatusCode", 500) >= 500 or (
            "Throttl" in error_code(error)
        ):
            raise
        said = error.response["Error"].get("Message", error_code(error))
        raise FarmError(f"The secret for {variable}: {said}") from None
    if "\0" in reply.get("SecretString", "\0"):
        raise FarmError(f"The secret for {variable} is binary. Store it as text.")
    return str(reply["SecretString"])


def texts_to_hide(values: Iterable[str]) -> list[str]:
    """Each value, its lines and its JSON fields, longest first."""
    texts = set()
    for value in values:
        parts = [*value.splitlines(), repr(value)[1:-1], json.dumps(value)[1:-1]]
        with suppress(ValueError, AttributeError):
            fields = [field for field in json.loads(value).values() if isinstance(field, str)]
            parts += [line for field in fields for line in field.splitlines()]
        texts |= {value.strip(), *(p.strip() for p in parts if len(p) >= MIN_PART_CHARACTERS)}
    return sorted(texts - {""}, key=len, reverse=True)
