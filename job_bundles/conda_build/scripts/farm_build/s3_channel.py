"""A conda channel in a bucket, which several builds may publish to at once."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

import boto3
import rattler
from botocore.config import Config
from botocore.exceptions import ClientError
from rattler.index import S3Credentials, index_s3

from cuda_farm.core.aws import DENIED, error_code, read_object, split_address, translating_errors
from cuda_farm.core.errors import FarmError
from farm_build.channels import INDEX, Channel, Taken

EMPTY_INDEX = b'{"info": {"subdir": "noarch"}, "packages": {}, "packages.conda": {}}'
MAX_PACKAGE_BYTES = 5 * 2**30  # what S3 takes in one request


class S3Channel(Channel):
    def __init__(self, url: str) -> None:
        self.url = url
        self._bucket, self._prefix = split_address(url)
        self._session = boto3.Session()
        self._s3 = self._session.client("s3", config=Config(retries={"mode": "standard"}))

    def prepare(self) -> None:
        with translating_errors(), suppress(Taken):
            self._put(f"noarch/{INDEX}", EMPTY_INDEX)

    def _read(self, name: str) -> bytes | None:
        return read_object(self._s3, self._bucket, self._place(name)["Key"])

    def _add(self, package: Path, name: str) -> None:
        if package.stat().st_size > MAX_PACKAGE_BYTES:
            raise FarmError(f"{package.name} is above 5 GiB. Split the recipe into outputs.")
        with translating_errors(), package.open("rb") as content:
            self._put(name, content)

    def _remove(self, name: str) -> None:
        with translating_errors():
            self._s3.delete_object(**self._place(name))

    def _index(self, subdir: rattler.Subdir) -> None:
        """rattler writes each index only if nobody else has, and otherwise starts again."""
        keys = self._session.get_credentials().get_frozen_credentials()
        credentials = S3Credentials(
            endpoint_url=self._s3.meta.endpoint_url,
            region=self._s3.meta.region_name,
            access_key_id=keys.access_key,
            secret_access_key=keys.secret_key,
            session_token=keys.token,
            addressing_style="path",  # which also suits a bucket with dots in its name
        )
        asyncio.run(index_s3(self.url, credentials, subdir))

    def _put(self, name: str, content: Any) -> None:
        try:
            self._s3.put_object(**self._place(name), Body=content, IfNoneMatch="*")
        except ClientError as error:
            if error_code(error) in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise Taken(name) from None
            if error_code(error) in DENIED:
                raise FarmError(
                    f"This job may not publish to {self.url}. Submit it to the build queue, as "
                    "`cuda-farm build` does. That may publish under Conda/ in the farm's bucket."
                ) from None
            raise

    def _place(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{name}".lstrip("/")}
