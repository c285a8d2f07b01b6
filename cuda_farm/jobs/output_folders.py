"""Where a run's outputs go."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from cuda_farm.errors import FarmError
from cuda_farm.jobs import receipts
from cuda_farm.jobs.bundle import Bundle
from cuda_farm.jobs.parameters import Definition
from cuda_farm.worker.layout import RESULT_NAMES, STATE, SUMMARY, holds_run

RUNS = Path("runs")
MAIN_PARAMETER = "OutputDir"
RUN_MARKER = SUMMARY
EARLIER = "earlier"


@dataclass(frozen=True)
class Outputs:
    path: Path
    files: int


def direct_outputs(
    bundle: Bundle, given: dict[str, str], folder: Path | None, *, run_name: str = ""
) -> dict[str, str]:
    """Values that send the bundle's outputs to `folder`, or else to a new one."""
    outputs = {item["name"]: item for item in bundle.parameters if item.get("dataFlow") == "OUT"}
    folders = [name for name, item in outputs.items() if item.get("objectType") != "FILE"]
    main = MAIN_PARAMETER if MAIN_PARAMETER in folders else folders[0] if len(folders) == 1 else ""
    if folder and main in given:
        raise FarmError(f"--output and -p {main} name the same thing. Keep one.")
    settled = {*given, *(() if folder else bundle.preset_names)}
    folder = folder or _new_run_folder(run_name or bundle.name)
    return {
        name: str(folder if name == main else folder / _place(item))
        for name, item in outputs.items()
        # An empty default marks an output that is written only on request.
        if name not in settled and (name == main or item.get("default") != "")
    }


def prepare_outputs(
    bundle: Bundle, values: dict[str, Any], *, continuing: Path | None = None
) -> list[Path]:
    """Makes the folders now, so that one that can't be written is found before the job runs."""
    paths = {Path(path).absolute(): False for path in sorted(bundle.assets.output_directories)}
    claimed = []
    for item in bundle.parameters:
        is_output = item.get("type") == "PATH" and "OUT" in item.get("dataFlow", "")
        if is_output and values[item["name"]]:
            path = Path(values[item["name"]])
            paths[path] = item.get("objectType") == "FILE"
            claimed += [path] if item["dataFlow"] == "OUT" and not paths[path] else []
    for folder in claimed:
        is_marked = (folder / RUN_MARKER).exists() or holds_run(folder)
        is_used = is_marked or (receipts.is_remembered(folder) and _count(folder))
        if is_used and not (continuing and continuing.resolve() == folder.resolve()):
            other_way = ", or continue that run with --resume" if holds_run(folder) else ""
            raise FarmError(
                f"{folder} holds another run. Choose a new folder with --output{other_way}."
            )
    for path, is_file in paths.items():
        (path.parent if is_file else path).mkdir(parents=True, exist_ok=True)
    for folder in claimed:
        receipts.remember(folder)
    return list(paths)


def is_free_for(folder: Path, *, job_id: str) -> bool:
    """Whether a run that continues that job may take the folder over."""
    return not holds_run(folder) or read_summary(folder).get("job_id") == job_id


def set_earlier_results_aside(folder: Path) -> Path | None:
    """Makes way for a resumed run, which must neither replace them nor be mistaken for them."""
    names = [*RESULT_NAMES, *read_summary(folder).get("files", [])] if holds_run(folder) else []
    paths = [path for name in names if (path := folder / Path(name).name).exists()]
    if not paths:
        return None
    aside = next(path for n in count(1) if not (path := folder / EARLIER / str(n)).exists())
    aside.mkdir(parents=True)
    for path in paths:
        path.rename(aside / path.name)
    return aside


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty, unless the worker runtime wrote one there."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / SUMMARY).read_bytes())) if holds_run(folder) else {}
    return {}


def outputs_in(paths: list[Path]) -> list[Outputs]:
    outermost = [path for path in paths if not set(paths) & set(path.parents)]
    return [Outputs(path, files) for path in outermost if (files := _count(path))]


def _count(path: Path) -> int:
    items = (item for item in (path, *path.rglob("*")) if not item.is_relative_to(path / STATE))
    return sum(item.is_file() for item in items)


def _place(item: Definition) -> str:
    is_file = item.get("objectType") == "FILE"
    return (Path(item.get("value", "")).name if is_file else "") or str(item["name"])


def _new_run_folder(name: str) -> Path:
    stem = f"{name}-{datetime.now().astimezone():%Y%m%d-%H%M%S}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(RUNS / name for name in names if not (RUNS / name).exists())
