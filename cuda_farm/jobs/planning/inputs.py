"""The files that the client makes for a job: its copy of the code, the runtime, long values."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuda_farm.jobs.history.resume import IN_A_FILE
from cuda_farm.jobs.planning.bundle import RUNTIME_PARAMETER
from cuda_farm.jobs.planning.code_folder import Upload
from cuda_farm.jobs.planning.parameters import MAX_VALUE_CHARACTERS, MAY_BE_LONG
from cuda_farm.project.locations import ARCHIVE
from cuda_farm.project.worker_archive import build_archive
from cuda_farm.spec.settings import MORE_PARAMETERS


@dataclass(frozen=True, kw_only=True)
class Inputs:
    upload: Upload | None = None
    long_values: Mapping[str, str] = field(default_factory=dict)
    data_file: Path | None = None  # DATA_DIR is a folder, so a single file is put in one
    has_runtime: bool = False

    def write_in(self, folder: Path) -> dict[str, str]:
        """Returns the parameters that name them."""
        values: dict[str, str] = {}
        if self.upload:
            values |= self.upload.values_in(self.upload.code.copy_into(folder / "code"))
        if self.long_values:
            (file := folder / "parameters.json").write_text(json.dumps(self.long_values))
            values[MORE_PARAMETERS] = str(file)
        if self.data_file:
            (data := folder / "data").mkdir()
            shutil.copy2(self.data_file, data)
            values["DataDir"] = str(data)
        if self.has_runtime:
            (archive := folder / ARCHIVE).write_bytes(build_archive())
            values[RUNTIME_PARAMETER] = str(archive)
        return values


def take_long_values(values: dict[str, Any]) -> dict[str, str]:
    """Those that the service would refuse. Each leaves a note in its place."""
    long = {n: values[n] for n in MAY_BE_LONG if len(values.get(n, "")) > MAX_VALUE_CHARACTERS}
    values.update(dict.fromkeys(long, IN_A_FILE))
    return long
