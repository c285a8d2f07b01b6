"""Takes large inputs out of a job's attachments, so that only the steps that use them fetch them.

Every session downloads all of a job's attachments: each step's, and each retry's. The deadline
client still uploads the files. Its manifest is then replaced by one that has a listing in their
place, and `worker/fetch_inputs.py` puts them where the worker agent would have.
"""

import json
import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path, PurePosixPath

from deadline.job_attachments.asset_manifests import BaseManifestPath, HashAlgorithm, hash_data
from deadline.job_attachments.asset_manifests.decode import decode_manifest
from deadline.job_attachments.asset_manifests.v2023_03_03 import AssetManifest, ManifestPath
from deadline.job_attachments.models import JobAttachmentS3Settings

from cuda_farm.core.deferred_inputs import LISTING_SUFFIX, DeferredFile
from cuda_farm.farm.account import AWS_ERRORS
from cuda_farm.farm.queue import Queue, Record
from cuda_farm.jobs.planning.bundle import Bundle

SWITCH = "CUDA_FARM_DEFER_INPUTS"
# An input below both of these is quicker to download than the runtime, which every step needs.
MIN_BYTES, MIN_FILES = 2**20, 100
ALGORITHM = HashAlgorithm.XXH128


def defer_inputs(request: Record, bundle: Bundle, queue: Queue) -> None:
    """Edits the request for CreateJob, whose files the client has uploaded."""
    attachments = request.get("attachments", {})
    is_mounted = attachments.get("fileSystem") == "VIRTUAL"
    if is_mounted or not bundle.takes_runtime or os.environ.get(SWITCH) == "0":
        return
    paths = {n: Path(v["path"]) for n, v in request["parameters"].items() if v.get("path")}
    names = set(_deferrable_parameters(bundle))
    assets = bundle.assets
    others = [
        *(path for name, path in paths.items() if name not in names),
        *map(Path, assets.input_filenames | assets.input_directories | assets.output_directories),
    ]
    wanted = {paths[name] for name in names & paths.keys()}
    # An input inside another stays attached, since a step may name only the inner one.
    inner = {path for path in wanted if not wanted.isdisjoint(path.parents)}
    staying = {path.absolute() for path in (*others, *inner)}
    large = [p for p in sorted(wanted) if staying.isdisjoint([p, *p.parents]) and _is_large(p)]
    for properties in attachments.get("manifests", []):
        inputs = [path for path in large if Path(properties["rootPath"]) in path.parents]
        if inputs and "inputManifestPath" in properties:
            with suppress(*AWS_ERRORS):  # the job then runs with the client's own manifest
                properties.update(_upload_smaller_manifest(properties, inputs, staying, queue))


def _is_large(path: Path) -> bool:
    files = filter(Path.is_file, chain([path], path.rglob("*")))
    sizes = [file.stat().st_size for file in islice(files, MIN_FILES)]
    return len(sizes) == MIN_FILES or sum(sizes) >= MIN_BYTES


def _deferrable_parameters(bundle: Bundle) -> Iterator[str]:
    """Inputs that some step doesn't use, and that only the runtime's `run` and `tool` are given."""
    steps = bundle.document["steps"]
    for parameter in bundle.parameters:
        if parameter.get("dataFlow") == "IN":
            name = parameter["name"]
            uses = [sum(_is_assignment(word, name) for word in _runtime_words(s)) for s in steps]
            mentions = re.findall(rf"Param\.{name}\b", json.dumps(bundle.document, default=str))
            if 0 in uses and 0 < sum(uses) == len(mentions):
                yield name


def _runtime_words(step: Record) -> list[str]:
    match step["script"]["actions"]["onRun"].get("args") if "script" in step else None:
        case ["{{Param.Runtime}}", "run" | "tool", *words]:
            return words
    return []


def _is_assignment(word: str, parameter: str) -> bool:
    return word.partition("=")[2] == f"{{{{Param.{parameter}}}}}"


def _upload_smaller_manifest(
    properties: Record, inputs: list[Path], staying: Collection[Path], queue: Queue
) -> Record:
    """Returns the properties that name the new manifest."""
    found = queue.describe()["jobAttachmentSettings"]
    settings = JobAttachmentS3Settings(found["s3BucketName"], found["rootPrefix"])
    s3, root = queue.role_client("s3"), Path(properties["rootPath"])

    def upload(key: str, content: bytes) -> None:
        s3.put_object(Bucket=settings.s3BucketName, Key=key, Body=content)

    def key_of(digest: str) -> str:
        return f"{settings.full_cas_prefix()}/{digest}.{ALGORITHM.value}"

    key = settings.add_root_and_manifest_folder_prefix(properties["inputManifestPath"])
    text = s3.get_object(Bucket=settings.s3BucketName, Key=key)["Body"].read().decode()
    attached = {file.path: file for file in decode_manifest(text).paths}
    kept = tuple(f"{p.relative_to(root).as_posix()}/" for p in staying if root in p.parents)
    for name in (path.relative_to(root).as_posix() for path in inputs):
        files = [
            attached.pop(path)
            for path in list(attached)
            if f"{path}/".startswith(f"{name}/") and not f"{path}/".startswith(kept)
        ]
        folder = PurePosixPath(name).parent
        listing = json.dumps([_listed(f, folder, key_of(f.hash)) for f in files]).encode()
        upload(key_of(digest := hash_data(listing, ALGORITHM)), listing)
        attached[name + LISTING_SUFFIX] = ManifestPath(
            path=name + LISTING_SUFFIX, hash=digest, size=len(listing), mtime=time.time_ns() // 1000
        )
    size = sum(file.size for file in attached.values())
    manifest = AssetManifest(hash_alg=ALGORITHM, paths=list(attached.values()), total_size=size)
    content = manifest.encode().encode()
    # Named as the client names its own, in a new folder.
    folder_in_s3 = settings.partial_manifest_prefix(queue.ids["farmId"], queue.ids["queueId"])
    new_path = f"{folder_in_s3}/{key.rpartition('/')[2]}"
    upload(settings.add_root_and_manifest_folder_prefix(new_path), content)
    return {"inputManifestPath": new_path, "inputManifestHash": hash_data(content, ALGORITHM)}


def _listed(file: BaseManifestPath, folder: PurePosixPath, key: str) -> DeferredFile:
    path = PurePosixPath(file.path).relative_to(folder).as_posix()
    return {"path": path, "key": key, "size": file.size, "mtime_ns": 1000 * file.mtime}
