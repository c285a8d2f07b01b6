"""Lists what DataUri names. `cuda-farm run` tries this too, before it submits."""

from pathlib import PurePosixPath
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.core.aws import DENIED, MISSING, error_code, split_address
from cuda_farm.core.errors import FarmError

Listing = dict[str, dict[str, Any]]


def list_data(s3: Any, uri: str, *, at_most: int | None = None) -> Listing:
    """By path under the address, which may also name one file."""
    bucket, key = split_address(uri)
    prefix = f"{key}/" if key else ""
    try:
        pages = s3.get_paginator("list_objects_v2").paginate(
            Bucket=bucket, Prefix=prefix, PaginationConfig={"MaxItems": at_most}
        )
        items = [
            item for item in pages.search("Contents[].{Key: Key, ETag: ETag, Size: Size}") if item
        ]
        if not items and key:
            head = s3.head_object(Bucket=bucket, Key=key)
            item = {"Key": key, "ETag": head["ETag"], "Size": head["ContentLength"]}
            return {PurePosixPath(key).name: item}
    except ClientError as error:
        # Without the right to list a name's folder, S3 calls a missing file forbidden.
        if error.operation_name != "HeadObject" or error_code(error) not in (*MISSING, *DENIED):
            raise refusal(uri, error) or error from None
    if not items:
        raise FarmError(f"--data {uri}: there is nothing there. Check the address.")
    listing = {item["Key"].removeprefix(prefix): item for item in items}
    # Consoles and file systems mark a folder with an empty object, with or without the slash.
    folders = {str(parent) for name in listing for parent in PurePosixPath(name).parents}
    return {
        name: item
        for name, item in listing.items()
        if not {"", ".", ".."} & set(name.split("/")) and name not in folders
    }


def refusal(uri: str, error: ClientError) -> FarmError | None:
    if error_code(error) in DENIED and "kms:" not in str(error):
        return FarmError(
            f"--data {uri}: jobs may not read it. Add it to `data:` in farm.yaml, and run "
            "`cuda-farm up`."
        )
    if error.response["ResponseMetadata"].get("HTTPStatusCode") in (403, 404):
        return FarmError(f"--data {uri}: {error.response['Error'].get('Message')}")
    return None
