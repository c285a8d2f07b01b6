"""Fetches the inputs that the client took out of the job's attachments, if this step names them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuda_farm.core.console import counted, say, size_text
from cuda_farm.core.deferred_inputs import LISTING_SUFFIX, DeferredFile
from cuda_farm.core.errors import FarmError, Unreachable

FILES_AT_ONCE = 32


def fetch_deferred_inputs(arguments: list[str]) -> None:
    """`arguments` are the step's, with each input as NAME=PATH."""
    for name, _, path in (word.partition("=") for word in arguments):
        # Path.is_file raises for a value that is too long to be a path.
        if path and os.path.isfile(listing := path.rstrip("/") + LISTING_SUFFIX):  # noqa: PTH113
            try:
                _fetch(name, Path(listing))
            except Unreachable as error:
                raise FarmError(f"The files of {name} can't be fetched: {error}") from None


def _fetch(name: str, listing: Path) -> None:
    from cuda_farm.core.aws import TRANSFER, client, translating_errors  # boto3 is slow to import

    files: list[DeferredFile] = json.loads(listing.read_bytes())
    size = size_text(sum(file["size"] for file in files))
    say(f"Fetching {counted(len(files), 'file')} ({size}) of {name}.")

    def download(file: DeferredFile) -> None:
        path = listing.parent / file["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        source = {"Bucket": os.environ["DEADLINE_JA_S3_BUCKET"], "Key": file["key"]}
        if file["size"] < TRANSFER.multipart_threshold:  # one request, where a transfer makes two
            path.write_bytes(s3.get_object(**source)["Body"].read())
        else:
            s3.download_file(**source, Filename=str(path), Config=TRANSFER)
        os.utime(path, ns=(file["mtime_ns"], file["mtime_ns"]))

    with translating_errors(), ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        s3 = client("s3")
        list(pool.map(download, files))
    listing.unlink()  # so that the session's next task fetches nothing
