"""Works out how each input of `--data NAME=SOURCE` reaches a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from cuda_farm.core.errors import BadSetting
from cuda_farm.core.records import DataFile
from cuda_farm.jobs.planning.data_source import is_in_s3
from cuda_farm.spec.named_data import MAX_SOURCES, PARAMETERS, DataSource


class EarlierOutput(NamedTuple):
    source: str  # JOB:PATH, with the job's whole ID
    files: dict[str, DataFile]  # where the bucket has them
    is_file: bool


class HasJobFiles(Protocol):
    is_local: bool

    def earlier_output(self, source: str) -> EarlierOutput: ...


@dataclass(frozen=True)
class NamedData:
    sources: dict[str, DataSource] = field(default_factory=dict)
    paths: dict[str, Path] = field(default_factory=dict)  # of this machine, by their parameters

    @property
    def jobs(self) -> dict[str, str]:
        return {name: source["job"] for name, source in self.sources.items() if "job" in source}


def find_named_data(given: Mapping[str, Path | str], site: HasJobFiles) -> NamedData:
    here = sum(isinstance(source, Path) for source in given.values())
    if here > len(PARAMETERS) or len(given) > MAX_SOURCES:
        raise BadSetting(
            f"--data: a job takes {MAX_SOURCES} inputs by name, and {len(PARAMETERS)} of them from "
            "this machine. Put several in one folder.",
            "data",
        )
    found = NamedData()
    for name, source in given.items():
        if isinstance(source, Path):
            found.paths[parameter := PARAMETERS[len(found.paths)]] = source
            found.sources[name] = DataSource(parameter=parameter)
            file = "" if source.is_dir() else source.name
        elif is_in_s3(source):
            found.sources[name], file = DataSource(uri=source), ""
        else:
            output = site.earlier_output(source)
            found.sources[name] = DataSource(job=output.source, files=output.files)
            file = next(iter(output.files)) if output.is_file else ""
        if file:
            found.sources[name]["file"] = file
    return found
