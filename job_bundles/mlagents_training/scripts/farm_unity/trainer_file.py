"""Reads the user's trainer file, under the parameters' and the sweep's values."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from cuda_farm.worker.program import FarmError, read_yaml, suggestion
from farm_unity.accepted import problems_in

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
    for key, problem in problems_in(config):
        raise FarmError(f"{file.locate(key)}: {'.'.join(key)}: {problem}")
    return config


def check_named_files(config: Config, code: Path | None) -> None:
    """ML-Agents opens them only once the players run."""
    for trainer in trainers_in(config):
        for name, path in _flat(trainer):
            is_there = (
                (code or Path("/")) / str(path)
            ).exists()  # an absolute one may be the host's
            if name.endswith("demo_path") and not is_there:
                where = f"{code} has no such file" if code else "no CodeDir was given"
                raise FarmError(
                    f"{name} = {path}: {where}. Give the folder with the demonstrations as "
                    "CodeDir, and their path from there."
                )


def fit_to_device(config: Config, device: str) -> None:
    """On a GPU the trainer's own thread dies, and ML-Agents then waits for it for ever."""
    threaded = [each for each in trainers_in(config) if each.get("threaded") and device == "cuda"]
    if threaded:
        print("`threaded: true` is turned off, since ML-Agents hangs with it on a GPU.")
    for trainer in threaded:
        trainer["threaded"] = False


def trainers_in(config: Config) -> list[Config]:
    found = [*config.get("behaviors", {}).values(), config.get("default_settings")]
    return [each for each in found if isinstance(each, dict)]


def describe(config: Config, values: dict[str, Any]) -> str:
    """What a trial trains with, the sweep's `values` first. Names are as a sweep writes them."""
    sections = {
        **config.get("behaviors", {}),
        "default_settings": config.get("default_settings"),
        "environment_parameters": config.get("environment_parameters"),
    }
    swept = dict(_flat(values))
    parts = [f"{_listed(swept)} from the sweep"] if swept else []
    for section, settings in sections.items():
        rest = {
            name: value
            for name, value in _flat(settings if isinstance(settings, dict) else {})
            if name not in swept and f"{section}.{name}" not in swept
        }
        parts += [f"{section}: {_listed(rest)}"] if rest else []
    return "; ".join([*parts, "otherwise the defaults"])


def _flat(settings: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _listed(values: dict[str, Any]) -> str:
    texts = (v if isinstance(v, str) else json.dumps(v, default=str) for v in values.values())
    return ", ".join(f"{name}={text}" for name, text in zip(values, texts, strict=True))


def _set(target: Config, path: list[str], value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(target.get(key), dict):
            target[key] = {}
        target = target[key]
    target[path[-1]] = value
