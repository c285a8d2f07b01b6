"""Decides where a run's outputs go, and refuses a folder that holds another run."""

import os
import re
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import SUMMARY, holds_run
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.output_folders import MAIN_PARAMETER, RUNS, count_files, outermost
from cuda_farm.jobs.planning.bundle import Bundle
from cuda_farm.jobs.planning.parameters import Definition


def direct_outputs(
    bundle: Bundle,
    given: dict[str, str],
    folder: Path | None,
    *,
    run_name: str = "",
    reserve: bool = True,
) -> dict[str, str]:
    """Values that send the bundle's outputs to `folder`, or else to a new one."""
    outputs = {item["name"]: item for item in bundle.parameters if item.get("dataFlow") == "OUT"}
    folders = [name for name, item in outputs.items() if item.get("objectType") != "FILE"]
    main = MAIN_PARAMETER if MAIN_PARAMETER in folders else folders[0] if len(folders) == 1 else ""
    if folder and main in given:
        raise FarmError(f"--output and -p {main} name the same thing. Keep one.")
    settled = {*given, *(() if folder else bundle.preset_names)}
    if not outputs.keys() - settled:
        return {}
    folder = folder or _new_run_folder(run_name or bundle.name, reserve=reserve)
    return {
        name: str(folder if name == main else folder / _place(item))
        for name, item in outputs.items()
        # An empty default marks an output that is written only on request.
        if name not in settled and (name == main or item.get("default") != "")
    }


def as_folder_name(job_name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", job_name).strip(".-")[:60]


def output_paths(bundle: Bundle, values: dict[str, Any]) -> dict[Path, bool]:
    """Where the job writes, and whether each is a file."""
    folders = {Path(path).absolute(): False for path in sorted(bundle.assets.output_directories)}
    return folders | {
        Path(values[item["name"]]): item.get("objectType") == "FILE"
        for item in _output_parameters(bundle, values)
    }


def _output_parameters(bundle: Bundle, values: dict[str, Any]) -> list[Definition]:
    return [
        item
        for item in bundle.parameters
        if item.get("type") == "PATH" and "OUT" in item.get("dataFlow", "") and values[item["name"]]
    ]


def main_output(bundle: Bundle, values: dict[str, Any]) -> Path | None:
    """The folder that holds a job's summary, or else its first output."""
    paths = list(output_paths(bundle, values))
    named = Path(values.get(MAIN_PARAMETER) or "")
    return named if named in paths else next(iter(outermost(paths)), None)


def prepare_outputs(
    bundle: Bundle, values: dict[str, Any], *, continuing: Path | None = None
) -> list[Path]:
    """Makes the folders now, so that one that can't be written is found before the job runs."""
    check_outputs(bundle, values, continuing=continuing)
    paths = output_paths(bundle, values)
    for path, is_file in paths.items():
        (path.parent if is_file else path).mkdir(parents=True, exist_ok=True)
    for folder in _claimed(bundle, values):
        receipts.remember(folder)
    return list(paths)


def check_outputs(bundle: Bundle, values: dict[str, Any], *, continuing: Path | None) -> None:
    for folder in _claimed(bundle, values):
        is_marked = (folder / SUMMARY).exists() or holds_run(folder)
        is_used = is_marked or (receipts.is_remembered(folder) and count_files(folder))
        if is_used and not (continuing and continuing.resolve() == folder.resolve()):
            other_way = ", or continue that run with --resume" if holds_run(folder) else ""
            raise FarmError(
                f"{folder} holds another run. Choose a new folder with --output{other_way}."
            )
    for path, is_file in output_paths(bundle, values).items():
        nearest = next(filter(os.path.lexists, path.parents if is_file else (path, *path.parents)))
        if not nearest.is_dir():
            raise FarmError(f"{nearest}: Not a directory. Choose another folder with --output.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise FarmError(f"{path} can't be written to. Choose another folder with --output.")


def _claimed(bundle: Bundle, values: dict[str, Any]) -> list[Path]:
    return [
        Path(values[item["name"]])
        for item in _output_parameters(bundle, values)
        if item["dataFlow"] == "OUT" and item.get("objectType") != "FILE"
    ]


def _place(item: Definition) -> str:
    is_file = item.get("objectType") == "FILE"
    return (Path(item.get("value", "")).name if is_file else "") or str(item["name"])


def _new_run_folder(name: str, *, reserve: bool) -> Path:
    stem = f"{name}-{datetime.now().astimezone():%Y%m%d-%H%M%S}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    folders = (RUNS / name for name in names)
    free = (folder for folder in folders if not folder.exists())
    return next(folder for folder in free if not reserve or receipts.reserve(folder))
