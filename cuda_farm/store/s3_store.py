"""The store under a prefix in S3."""

from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.core.aws import (
    MISSING,
    TRANSFER,
    client,
    error_code,
    read_object,
    split_address,
    translating_errors,
)
from cuda_farm.core.errors import Unreachable
from cuda_farm.store.store import PAGE

# Below this a transfer is one request, which needs none of the transfer manager's threads.
SMALL_BYTES = 2**20


class S3Store:
    def __init__(self, address: str, s3: Any = None) -> None:
        """A client passes one that has the queue's role."""
        self.address = address
        self._bucket, self._prefix = split_address(address)
        self._s3 = s3 or client("s3")

    def read(self, key: str) -> bytes | None:
        return read_object(self._s3, self._bucket, f"{self._prefix}/{key}")

    def write(self, key: str, content: bytes) -> None:
        with translating_errors():
            self._s3.put_object(**self._at(key), Body=content)

    def create(self, key: str, content: bytes) -> bytes:
        with translating_errors():
            try:
                self._s3.put_object(**self._at(key), Body=content, IfNoneMatch="*")
                return content
            except ClientError as error:
                if error_code(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                    raise
        # It may be ours all the same: a write whose reply was lost is refused when it is repeated.
        if (found := self.read(key)) is None:
            raise Unreachable(f"another write of {key} is under way")
        return found

    def names(self, folder: str, *, page_after: str | None = None) -> list[str]:
        prefix = f"{self._prefix}/{folder}/"
        request: dict[str, object] = {"Bucket": self._bucket, "Prefix": prefix}
        if page_after is not None:
            request |= {"StartAfter": prefix + page_after, "PaginationConfig": {"MaxItems": PAGE}}
        with translating_errors():
            pages = self._s3.get_paginator("list_objects_v2").paginate(**request)
            return [key.removeprefix(prefix) for key in pages.search("Contents[].Key") if key]

    def delete(self, key: str) -> None:
        with translating_errors():
            self._s3.delete_object(**self._at(key))

    def upload(self, key: str, path: Path) -> None:
        if path.stat().st_size < SMALL_BYTES:
            self.write(key, path.read_bytes())
            return
        with translating_errors():
            self._s3.upload_file(str(path), **self._at(key), Config=TRANSFER)

    def download(self, key: str, path: Path) -> bool:
        with translating_errors():
            try:
                self._s3.download_file(**self._at(key), Filename=str(path), Config=TRANSFER)
            except ClientError as error:
                if error_code(error) in MISSING:
                    return False
                raise
        return True

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{key}"}
