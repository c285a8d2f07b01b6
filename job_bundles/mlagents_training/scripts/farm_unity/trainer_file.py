"""Reads the user's trainer file, under the parameters' and the sweep's values."""

from pathlib import Path
from typing import Any

import yaml

from cuda_farm.worker.errors import FarmError, suggestion
from cuda_farm.worker.yaml_file import read_yaml

Config = dict[str, Any]

SECTIONS = (
    "behaviors",
    "default_settings",
    "environment_parameters",
    "env_settings",
    "engine_settings",
    "checkpoint_settings",
    "torch_settings",
    "debug",
)
_UNSEEDED = -1


def read_trainer_file(parameters: dict[str, str], values: dict[str, Any]) -> Config:
    """ML-Agents checks the settings inside the sections itself."""
    file = read_yaml(Path(parameters["TrainerFile"]))  # refuses what is malformed or huge
    if not isinstance(file.data, dict):
        raise FarmError(
            f"{file.path}: holds no trainer settings. It should start with `behaviors:`."
        )
    for key in file.data:
        if key not in SECTIONS:
            raise FarmError(f"{file.locate((key,))}: no section {key}. {suggestion(key, SECTIONS)}")
    try:
        loaded = yaml.safe_load(file.path.read_bytes())
    except (yaml.YAMLError, ValueError) as error:
        raise FarmError(f"{file.path}: {error}") from None
    config = {key: value for key, value in loaded.items() if value is not None}
    behaviors = config.get("behaviors", {})
    if not isinstance(behaviors, dict) or not (trainers := trainers_in(config)):
        raise FarmError(f"{file.path}: names no trainer. Put each behavior's under `behaviors:`.")

    given: dict[str, Any] = {"max_steps": int(parameters["MaxSteps"]) or None}
    given["seed"] = None if int(parameters["Seed"]) == _UNSEEDED else int(parameters["Seed"])
    for name, value in (given | values).items():
        path = ["env_settings", "seed"] if name == "seed" else name.split(".")
        for target in [] if value is None else [config] if path[0] in SECTIONS else trainers:
            _set(target, path, value)
    return config


def trainers_in(config: Config) -> list[Config]:
    found = [*config.get("behaviors", {}).values(), config.get("default_settings")]
    return [each for each in found if isinstance(each, dict)]


def _set(target: Config, path: list[str], value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(target.get(key), dict):
            target[key] = {}
        target = target[key]
    target[path[-1]] = value
