"""Mirrors data from S3 on the worker. A later task fetches only what has changed."""

import json
import os
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.core.aws import TRANSFER, client, split_address, translating_errors
from cuda_farm.core.cache import CacheEntry
from cuda_farm.core.console import counted, say, size_text
from cuda_farm.core.data_listing import list_data, refusal
from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import scan
from cuda_farm.core.records import DataFile
from cuda_farm.store.s3_store import SMALL_BYTES

FILES_AT_ONCE = 16


def fetch_data(uri: str) -> tuple[Path, str]:
    """The folder, and the name of its one file if the address is that file's."""
    bucket, key = split_address(uri)
    with translating_errors():
        listing = list_data(client("s3"), uri)
        file = next((name for name, item in listing.items() if item["Key"] == key), "")
        return _mirror(uri, bucket, listing), file


def versions_at(uri: str) -> dict[str, str]:
    with translating_errors():
        return {name: item["ETag"] for name, item in list_data(client("s3"), uri).items()}


def fetch_earlier_output(source: str, files: Mapping[str, DataFile]) -> Path:
    """`files` are those that the client found for `source`, in the queue's own bucket."""
    if not (files and (bucket := os.environ.get("DEADLINE_JA_S3_BUCKET"))):
        raise FarmError(f"DataFrom = {source}: only `cuda-farm run --data` can set this.")
    return _mirror(source, bucket, files)


def _mirror(uri: str, bucket: str, listing: Mapping[str, Mapping[str, Any]]) -> Path:
    with translating_errors(), CacheEntry("data", uri.encode()) as entry:
        s3 = client("s3")
        folder, journal = entry.folder / "data", entry.folder / "fetched.jsonl"
        fetched = _read_journal(journal)
        present = scan(folder)
        for name in fetched.keys() - listing.keys():
            (folder / name).unlink(missing_ok=True)
        wanted = [
            name
            for name, item in listing.items()
            # A file that an earlier job's program changed is fetched again.
            if name not in present or fetched.get(name) != [item["ETag"], *present[name][:2]]
        ]
        size = sum(listing[name]["Size"] for name in wanted)
        if size > (free := shutil.disk_usage(entry.folder).free):
            raise FarmError(
                f"--data {uri}: holds {size_text(size)}, and the worker has {size_text(free)} "
                "free. Raise the fleet's disk_gib in farm.yaml."
            )
        say(
            f"Fetching {counted(len(wanted), 'file')} ({size_text(size)}) from {uri}."
            if wanted
            else f"Reusing this worker's copy of {uri}."
        )

        def download(name: str) -> str:
            path, at = folder / name, {"Bucket": bucket, "Key": listing[name]["Key"]}
            path.parent.mkdir(parents=True, exist_ok=True)
            if pieces := listing[name].get("Pieces"):
                with path.open("wb") as file:
                    for key, start, size in (piece for piece in pieces if piece[2]):
                        span = f"bytes={start}-{start + size - 1}"
                        shutil.copyfileobj(
                            s3.get_object(Bucket=bucket, Key=key, Range=span)["Body"], file
                        )
            elif listing[name]["Size"] < SMALL_BYTES:
                path.write_bytes(s3.get_object(**at)["Body"].read())
            else:
                s3.download_file(**at, Filename=str(path), Config=TRANSFER)
            status = path.stat()
            return json.dumps([name, listing[name]["ETag"], status.st_size, status.st_mtime_ns])

        with ThreadPoolExecutor(FILES_AT_ONCE) as pool, journal.open("a", buffering=1) as file:
            try:
                for line in pool.map(download, wanted):
                    file.write(f"{line}\n")
            except ClientError as error:
                raise refusal(uri, error) or error from None
        return folder


def _read_journal(path: Path) -> dict[str, list[Any]]:
    """A file counts as fetched once its line is whole."""
    text = path.read_text() if path.exists() else ""
    whole = text[: text.rfind("\n") + 1]
    path.write_text(whole)
    return {name: rest for name, *rest in map(json.loads, whole.splitlines())}
