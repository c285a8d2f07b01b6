"""The runtime as a bundle's own program sees it. That runs in the job's Python, 3.10 or later.

The runtime puts its archive on such a program's import path, and passes NAME=VALUE arguments.
Of the modules in the archive, only this one and `fast_sb3` are public: the others change
between releases.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuda_farm.core.console import counted as counted
from cuda_farm.core.console import say as say
from cuda_farm.core.console import size_text as size_text
from cuda_farm.core.errors import FarmError as FarmError
from cuda_farm.core.errors import nearest as nearest
from cuda_farm.core.errors import suggestion as suggestion
from cuda_farm.core.layout import DETAILS, METRICS, SAVING
from cuda_farm.core.own_program import REFUSED as REFUSED
from cuda_farm.core.own_program import STOPS_EARLY_VARIABLE, parameters_in
from cuda_farm.core.own_program import Details as Details
from cuda_farm.worker.hooks.stack_dumps import allow_a_look

if TYPE_CHECKING:
    from cuda_farm.core.yaml_file import YamlFile as YamlFile
    from cuda_farm.core.yaml_file import read_yaml as read_yaml
    from cuda_farm.spec.value_types import typed as typed
else:

    def __getattr__(name: str) -> Any:
        """These need PyYAML, which a program that doesn't use them may lack."""
        homes = {
            "YamlFile": "core.yaml_file",
            "read_yaml": "core.yaml_file",
            "typed": "spec.value_types",
        }
        if name not in homes:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"cuda_farm.{homes[name]}"), name)


def run_program(main: Callable[[dict[str, str]], None]) -> int:
    allow_a_look()
    try:
        main(parameters_in(sys.argv[1:]))
    except FarmError as error:
        print(" ".join(str(error).split()))
        return REFUSED
    return 0


def output_dir() -> Path:
    return Path(os.environ["OUTPUT_DIR"])


def checkpoint_dir() -> Path:
    return Path(os.environ["CHECKPOINT_DIR"])


def cores() -> int:
    return int(os.environ["CUDA_FARM_CORES"])


def checkpoint_seconds() -> float:
    return float(os.environ["CUDA_FARM_CHECKPOINT_SECONDS"])


def trial_values() -> dict[str, Any]:
    return dict(json.loads(os.environ["CUDA_FARM_VALUES"]))


def sweep_values(parameters: Mapping[str, str]) -> list[dict[str, Any]]:
    """For a preflight script: what `trial_values` will give in each trial of the job."""
    from cuda_farm.spec.sweep import read_sweep
    from cuda_farm.spec.value_types import typed

    file = parameters.get("SweepFile")
    return [typed(trial.values) for trial in read_sweep(Path(file) if file else None).trials]


def report_progress(share: float) -> None:
    """A sweep's progress is counted in trials instead."""
    if not trial_values():
        print(f"openjd_progress: {min(100 * share, 100):.1f}")


class ReturnReports:
    """Reports a bundle's `InterimMetric` if the sweep stops trials early, and else does nothing.

    The reports are at equal shares of the training, so that trials can be compared.
    """

    _TIMES = 20

    def __init__(self, metric: str = "train_reward") -> None:
        self._metric, self._file = metric, output_dir() / "reports.jsonl"
        self._is_wanted = STOPS_EARLY_VARIABLE in os.environ
        self._count = len(self._file.read_text().splitlines()) if self._file.exists() else 0

    def update(self, steps: int, total: int, recent_return: float | None) -> None:
        due = min(self._TIMES, self._TIMES * steps // max(1, total))
        if self._is_wanted and recent_return is not None and due > self._count:
            with self._file.open("a") as file:
                for number in range(self._count + 1, due + 1):
                    step = number * total / self._TIMES
                    print(json.dumps({"step": step, self._metric: recent_return}), file=file)
            self._count = due


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    """Tells the runtime when a save starts, and when it is complete."""
    marker = folder / SAVING
    with marker.open("w"):
        yield
        marker.unlink()
    if complete := os.environ.get("CHECKPOINT_COMPLETE"):
        Path(complete).touch()


def write_results(metrics: Mapping[str, float | None], details: Details) -> None:
    known = {name: value for name, value in metrics.items() if value is not None}
    (output_dir() / METRICS).write_text(json.dumps(known))
    (output_dir() / DETAILS).write_text(json.dumps(asdict(details)))
