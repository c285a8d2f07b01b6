"""Where a run's outputs go."""

from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from cuda_farm.errors import FarmError
from cuda_farm.jobs.bundle import Bundle
from cuda_farm.jobs.parameters import Definition

RUNS = Path("runs")
MAIN_PARAMETER = "OutputDir"
# Every training bundle leaves this file.
RUN_MARKER = "summary.json"


def direct_outputs(bundle: Bundle, given: dict[str, str], folder: Path | None) -> dict[str, str]:
    """Values that send the bundle's outputs to `folder`, or else its main one to a new folder."""
    outputs = {item["name"]: item for item in bundle.parameters if item.get("dataFlow") == "OUT"}
    folders = [name for name, item in outputs.items() if item.get("objectType") != "FILE"]
    main = MAIN_PARAMETER if MAIN_PARAMETER in folders else folders[0] if len(folders) == 1 else ""
    if folder is None:
        is_open = main and main not in given and main not in bundle.preset_names
        return {main: str(_new_run_folder(bundle))} if is_open else {}
    if main in given:
        raise FarmError(f"--output and -p {main} name the same thing. Keep one.")
    return {
        name: str(folder if name == main else folder / _place(item))
        for name, item in outputs.items()
        if name not in given
    }


def prepare_output_folders(bundle: Bundle, values: dict[str, Any]) -> list[Path]:
    """Makes them now, so that a folder that can't be written is found before the job runs."""
    folders = [Path(path).absolute() for path in sorted(bundle.assets.output_directories)]
    for item in bundle.parameters:
        if (
            item.get("type") == "PATH"
            and "OUT" in item.get("dataFlow", "")
            and values[item["name"]]
        ):
            path = Path(values[item["name"]])
            folders.append(path.parent if item.get("objectType") == "FILE" else path)
            if item["dataFlow"] == "OUT" and (path / RUN_MARKER).exists():
                raise FarmError(f"{path} holds another run. Choose a new folder with --output.")
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    return list(dict.fromkeys(folders))


def _place(item: Definition) -> str:
    is_file = item.get("objectType") == "FILE"
    return (Path(item.get("value", "")).name if is_file else "") or str(item["name"])


def _new_run_folder(bundle: Bundle) -> Path:
    stem = f"{bundle.name}-{datetime.now().astimezone():%Y%m%d-%H%M%S}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(RUNS / name for name in names if not (RUNS / name).exists())
