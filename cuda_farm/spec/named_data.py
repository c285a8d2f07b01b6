"""The inputs of `--data NAME=SOURCE`, as a job's task is told of them."""

import json
from collections.abc import Callable, Mapping
from typing import TypedDict

from cuda_farm.core.contents import DATA, Contents, combined
from cuda_farm.core.records import DataFile
from cuda_farm.spec.run_spec import DATA_FILES, NAMED_DATA, RunSpec

# A folder reaches a worker only through a parameter of its own, and a template may have 50.
PARAMETERS = [f"Data{number}" for number in range(1, 9)]
MAX_SOURCES = 100


class DataSource(TypedDict, total=False):
    """It has one of the first three keys."""

    parameter: str  # which holds its folder
    uri: str
    job: str  # JOB:PATH
    files: dict[str, DataFile]  # where the bucket has that job's
    file: str  # the name of its only file, if that was named and not a folder


def sources_in(spec: RunSpec, parameters: Mapping[str, str]) -> dict[str, DataSource]:
    """By name. That of DATA_DIR has the empty one, and is here only if it lies in S3."""
    sources: dict[str, DataSource] = json.loads(parameters.get(NAMED_DATA, "{}"))
    if spec.data_from:
        files = json.loads(parameters.get(DATA_FILES, "{}"))
        sources[""] = DataSource(job=spec.data_from, files=files)
    elif spec.data_uri:
        sources[""] = DataSource(uri=spec.data_uri)
    return sources


def label_of(name: str) -> str:
    """Among the parts of a run's work."""
    return f"{DATA} {name}".strip()


def hashes_in_s3(
    sources: Mapping[str, DataSource], versions_at: Callable[[str], Mapping[str, str]]
) -> Contents:
    """`versions_at` lists an address, and gives each file's ETag."""
    hashes = Contents()
    for name, source in sources.items():
        if "uri" in source:
            hashes[label_of(name)] = combined(versions_at(source["uri"]))
        elif "job" in source:
            hashes[label_of(name)] = combined({n: f["ETag"] for n, f in source["files"].items()})
    return hashes
