"""The store under a prefix in S3."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.exceptions import ClientError
from s3transfer.exceptions import CancelledError
from s3transfer.subscribers import BaseSubscriber

from cuda_farm.core.aws import (
    MISSING,
    TRANSFER,
    client,
    error_code,
    split_address,
    translating_errors,
)
from cuda_farm.core.errors import FarmError, ServiceError, Unreachable
from cuda_farm.core.hashes import hash_of
from cuda_farm.core.layout import STORE_FOLDER
from cuda_farm.store.store import PAGE, Advance, FolderStore, Listed, Store, unwatched
from cuda_farm.store.upload_meter import Abandoned

# Below this a transfer is one request, which needs none of the transfer manager's threads.
SMALL_BYTES = 2**20
MAX_KEYS_A_DELETE = 1000
# S3 copies a part itself, so the parts can be large.
_COPY = TransferConfig(
    multipart_threshold=2**27, multipart_chunksize=2**27, preferred_transfer_client="classic"
)


class _Watcher(BaseSubscriber):  # type: ignore[misc]
    def __init__(self, advance: Advance) -> None:
        self._advance = advance

    def on_progress(self, future: Any, bytes_transferred: int, **_: Any) -> None:
        if not self._advance(bytes_transferred):
            future.cancel()


class S3Store:
    def __init__(self, address: str, s3: Any = None) -> None:
        """A client passes one that has the queue's role."""
        self.address = address
        self._bucket, self._prefix = split_address(address)
        self._s3 = s3 or client("s3")

    @classmethod
    def of_queue(cls, bucket: str, root_prefix: str, s3: Any = None) -> "S3Store":
        """The one that holds the runs of a queue, whose job attachments are at `root_prefix`."""
        return cls(f"s3://{bucket}/{root_prefix.strip('/')}/{STORE_FOLDER}", s3)

    def inside(self, folder: str) -> "S3Store":
        return S3Store(f"{self.address}/{folder}", self._s3)

    def read(self, key: str) -> bytes | None:
        return (self.read_tagged(key) or (None, None))[0]

    def read_tagged(self, key: str) -> tuple[bytes, str] | None:
        with translating_errors(), suppress(self._s3.exceptions.NoSuchKey):
            reply = self._s3.get_object(**self._at(key))
            return reply["Body"].read(), reply["ETag"]
        return None

    def write(self, key: str, content: bytes) -> None:
        with translating_errors():
            self._s3.put_object(**self._at(key), Body=content)

    def replace(self, key: str, content: bytes, tag: str | None) -> str | None:
        """A write whose reply was lost is refused when it is repeated, so read before giving up."""
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        with translating_errors():
            try:
                return str(self._s3.put_object(**self._at(key), Body=content, **condition)["ETag"])
            except ClientError as error:
                if error_code(error) == "ConditionalRequestConflict":
                    raise Unreachable(f"another write of {key} is under way") from error
                # For a key that has been deleted, If-Match fails with NoSuchKey.
                if error_code(error) not in ("PreconditionFailed", *MISSING):
                    raise
        return None

    def names(self, folder: str, *, page_after: str | None = None) -> list[str]:
        prefix = f"{self._prefix}/{folder}".rstrip("/") + "/"
        request: dict[str, object] = {"Bucket": self._bucket, "Prefix": prefix}
        if page_after is not None:
            request |= {"StartAfter": prefix + page_after, "PaginationConfig": {"MaxItems": PAGE}}
        with translating_errors():
            pages = self._s3.get_paginator("list_objects_v2").paginate(**request)
            return [key.removeprefix(prefix) for key in pages.search("Contents[].Key") if key]

    def all_keys(self) -> list[str]:
        return self.names("")

    def folders(self, start: str = "") -> list[str]:
        request = {"Bucket": self._bucket, "Prefix": f"{self._prefix}/{start}", "Delimiter": "/"}
        with translating_errors():
            pages = self._s3.get_paginator("list_objects_v2").paginate(**request)
            return [name.split("/")[-2] for name in pages.search("CommonPrefixes[].Prefix") if name]

    def listing(self) -> dict[str, Listed]:
        prefix = f"{self._prefix}/"
        with translating_errors():
            pages = self._s3.get_paginator("list_objects_v2")
            return {
                item["Key"].removeprefix(prefix): Listed(
                    item["Size"], item["LastModified"].timestamp()
                )
                for page in pages.paginate(Bucket=self._bucket, Prefix=prefix)
                for item in page.get("Contents", ())
            }

    def delete_all(self, keys: Sequence[str]) -> None:
        """The request succeeds even if S3 refuses every key in it."""
        for start in range(0, len(keys), MAX_KEYS_A_DELETE):
            batch = keys[start : start + MAX_KEYS_A_DELETE]
            request = {"Objects": [{"Key": self._at(key)["Key"]} for key in batch], "Quiet": True}
            with translating_errors():
                reply = self._s3.delete_objects(Bucket=self._bucket, Delete=request)
            if errors := reply.get("Errors"):
                raise FarmError(
                    f"S3 didn't delete {len(errors):,} of the objects, such as {errors[0]['Key']}: "
                    f"{errors[0]['Code']}, {errors[0].get('Message', '').rstrip('.')}."
                )

    def delete(self, key: str) -> None:
        with translating_errors():
            self._s3.delete_object(**self._at(key))

    def upload(self, key: str, path: Path, advance: Advance = unwatched) -> None:
        if (size := path.stat().st_size) < SMALL_BYTES:
            self.write(key, path.read_bytes())
            advance(size)
            return
        try:
            with translating_errors(), create_transfer_manager(self._s3, TRANSFER) as manager:
                at, watchers = self._at(key), [_Watcher(advance)]
                manager.upload(str(path), at["Bucket"], at["Key"], subscribers=watchers).result()
        except CancelledError:
            raise Abandoned from None

    def download(self, key: str, path: Path) -> bool:
        return self._unless_missing(
            self._s3.download_file, key, Filename=str(path), Config=TRANSFER
        )

    def copy(self, key: str, source: Store) -> bool:
        if isinstance(source, S3Store):
            return self._unless_missing(
                self._s3.copy, key, CopySource=source._at(key), Config=_COPY
            )
        assert isinstance(source, FolderStore)
        if found := (source.folder / key).exists():
            self.upload(key, source.folder / key)
        return found

    def share(self, key: str, delivered: Path) -> None:
        """Job attachments name a file by its hash, and the agent skips one that is there already.

        If the copy fails, the agent uploads the file as usual.
        """
        digest = hash_of(delivered)
        root = self._prefix.rpartition(f"/{STORE_FOLDER}/")[0]
        with suppress(ServiceError), translating_errors():
            self._s3.copy(self._at(key), self._bucket, f"{root}/Data/{digest}.xxh128", Config=_COPY)

    def was_edited(self, key: str, *, after_ns: int) -> bool:
        return False

    def _unless_missing(self, transfer: Any, key: str, **arguments: Any) -> bool:
        with translating_errors():
            try:
                transfer(**self._at(key), **arguments)
            except ClientError as error:
                if error_code(error) in MISSING:
                    return False
                raise
        return True

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{key}"}
