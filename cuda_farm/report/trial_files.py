"""What a page or a command reads of a run's trials, beyond the summary."""

import json
import os
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Protocol, cast

from cuda_farm.core import layout
from cuda_farm.core.files import scan
from cuda_farm.core.records import StoredCurves
from cuda_farm.report.curve_records import curves_record
from cuda_farm.report.metrics import MetricReader

LOG_END_BYTES = 2**18


class TrialFiles(Protocol):
    """Each method takes a trial's name."""

    def curves(self, trial: str) -> StoredCurves | None: ...
    def sizes(self, trial: str) -> dict[str, int]: ...
    def log(self, trial: str) -> AbstractContextManager[Path]: ...


class InFolder:
    """`is_old` is for a run that kept no curves, whose own files are then read for them."""

    def __init__(self, output_dir: Path, *, is_old: bool = False) -> None:
        self._output_dir, self._is_old = output_dir, is_old

    def curves(self, trial: str) -> StoredCurves | None:
        with suppress(OSError, ValueError):
            content = layout.curves_file(self._output_dir, trial).read_bytes()
            return cast(StoredCurves, json.loads(content))
        if not self._is_old:
            return None
        folder, reader = self._output_dir / layout.trial_folder(trial), MetricReader({})
        files = {n: (folder / n, v) for n, v in scan(folder).items() if n != layout.LOG}
        reader.read(files, is_whole=True)
        return curves_record(reader.series(), {})

    def sizes(self, trial: str) -> dict[str, int]:
        found = scan(self._output_dir / layout.trial_folder(trial))
        return {name: version.size for name, version in found.items()}

    def log(self, trial: str) -> AbstractContextManager[Path]:
        return nullcontext(self._output_dir / layout.trial_folder(trial) / layout.LOG)


def end_of_log(files: TrialFiles, trial: str) -> str:
    with files.log(trial) as path:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_END_BYTES))
            text = file.read().decode(errors="replace")
    text = (text.partition("\n")[2] or text) if start else text
    return "".join(line for line in text.splitlines(True) if not line.startswith("openjd_progress"))
