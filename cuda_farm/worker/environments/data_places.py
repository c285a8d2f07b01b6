"""Where a program finds its data on this host: `{data}`, and each `{data.NAME}`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cuda_farm.spec.named_data import DataSource, sources_in
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.store.retry import with_retries


@dataclass(frozen=True)
class JobData:
    sources: Mapping[str, DataSource]
    parameters: Mapping[str, str]

    @classmethod
    def of(cls, spec: RunSpec, parameters: Mapping[str, str]) -> "JobData":
        return cls(sources_in(spec, parameters), parameters)

    def fetch(self, spec: RunSpec, scratch: Path) -> dict[str, Path]:
        """By their placeholders."""
        places = {"data": spec.data_dir or scratch / "data"}
        places["data"].mkdir(parents=True, exist_ok=True)
        for name, source in self.sources.items():
            folder, file = with_retries(partial(self._folder, source), what="fetching the data")
            places |= {f"data.{name}": folder / file} if name else {"data": folder}
        return places

    def _folder(self, source: DataSource) -> tuple[Path, str]:
        """Also the name of the one file in it that was meant, if any."""
        if "parameter" in source:
            (folder := Path(self.parameters[source["parameter"]])).mkdir(
                parents=True, exist_ok=True
            )
            return folder, source.get("file", "")
        from cuda_farm.worker.environments import data  # boto3 is slow to import

        if "job" in source:
            return data.fetch_earlier_output(source["job"], source["files"]), source.get("file", "")
        return data.fetch_data(source["uri"])
