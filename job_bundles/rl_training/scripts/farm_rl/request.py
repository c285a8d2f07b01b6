"""What one trial is asked to train: the parameters, under the Zoo file's and the sweep's values."""

import functools
import importlib.util
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_farm.worker.program import (
    FarmError,
    YamlFile,
    nearest,
    read_yaml,
    suggestion,
    trial_values,
    typed,
)
from farm_rl.hyperparameters import OF_ALGORITHM, number, read_hyperparameter

DEFAULT_TIMESTEPS = 100_000
DEFAULTS = "the defaults"
# A sweep may vary these too, in any letter case.
SWEPT_PARAMETERS = ("algorithm", "env", "seed", "timesteps")
_ATARI = re.compile(r"^ALE/|(NoFrameskip|Deterministic)-v\d+$", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Request:
    algorithm: str
    env: str
    seed: int
    timesteps: int
    device: str
    evaluation_episodes: int
    hyperparameters: dict[str, Any]
    source: str  # of those that no sweep set
    description: str = ""  # each hyperparameter as it was written, and where
    evaluate_every: int = 0
    why_no_graphs: str = ""


def read_request(parameters: dict[str, str], values: dict[str, Any] | None = None) -> Request:
    values = trial_values() if values is None else values
    given: dict[str, Any] = {name.lower(): value for name, value in parameters.items()}
    given |= {name.lower(): v for name, v in values.items() if name.lower() in SWEPT_PARAMETERS}
    algorithm, env = str(given["algorithm"]).lower(), str(given["env"]).strip()
    if algorithm not in OF_ALGORITHM:
        raise FarmError(f"Algorithm = {algorithm}: unknown. {suggestion(algorithm, OF_ALGORITHM)}")
    path = parameters.get("Hyperparameters")
    source, in_file = _from_file(_read(Path(path)), algorithm, env) if path else (DEFAULTS, {})
    chosen = {name: read_hyperparameter(algorithm, name, v) for name, v in in_file.items()}
    swept = {name.lower(): v for name, v in values.items() if name.lower() not in SWEPT_PARAMETERS}
    if timesteps := _whole("Timesteps", given["timesteps"]):
        chosen["n_timesteps"] = timesteps
    for name, value in values.items():
        try:
            if name.lower() not in SWEPT_PARAMETERS:
                chosen[name.lower()] = read_hyperparameter(algorithm, name, value)
        except ValueError as error:
            raise FarmError(f"In the sweep file, {error}") from None
    chosen = {name: value for name, value in chosen.items() if value is not None}
    return Request(
        algorithm=algorithm,
        env=env,
        seed=_whole("Seed", given["seed"]),
        timesteps=chosen.pop("n_timesteps", DEFAULT_TIMESTEPS),
        device=given["device"],
        evaluation_episodes=int(given["evaluationepisodes"]),
        hyperparameters=chosen,
        source=source,
        description=_describe(swept, in_file, source),
        evaluate_every=int(given.get("evaluateevery", 0)),
        why_no_graphs="is turned off by CudaGraphs" * (given.get("cudagraphs") == "off"),
    )


def _describe(swept: dict[str, Any], in_file: dict[str, Any], source: str) -> str:
    def listed(values: dict[str, Any]) -> str:
        texts = (v if isinstance(v, str) else json.dumps(v, default=str) for v in values.values())
        return ", ".join(f"{name}={text}" for name, text in zip(values, texts, strict=True))

    # The Timesteps parameter may replace the file's n_timesteps, and the metrics have the count.
    kept = {name: v for name, v in in_file.items() if name not in (*swept, "n_timesteps")}
    parts = [f"{listed(swept)} from the sweep"] if swept else []
    if source != DEFAULTS:
        parts.append(f"{listed(kept) or 'none'} from {source}")
    return "; ".join([*parts, f"otherwise {DEFAULTS}"]) if parts else DEFAULTS


def _whole(name: str, value: Any) -> int:
    try:
        return int(number(0, 2**31 - 1 if name == "Seed" else 1e15, whole=True)(value))
    except ValueError as error:
        raise FarmError(f"{name} = {value}: {error}") from None


@functools.cache
def _read(path: Path) -> YamlFile:
    return read_yaml(path)


def _from_file(file: YamlFile, algorithm: str, env: str) -> tuple[str, dict[str, Any]]:
    """The entry's name, and its values as they are written. A wrong one is refused by its line."""
    if not isinstance(file.data, dict) or not any(isinstance(v, dict) for v in file.data.values()):
        raise FarmError(
            f"{file.path}: must be keyed by environment. Put the values under `{env}:`."
        )
    key = _entry_for(env, list(file.data))
    if key is None:
        match = nearest(env, file.data)
        raise FarmError(
            f"{file.path}: has nothing for {env}.{f' The nearest is {match}.' if match else ''} "
            f"Add `{env}:` or `default:`, or change Env."
        )
    if not isinstance(file.data[key] or {}, dict):
        raise FarmError(f"{file.locate((key,))}: {key} must hold lines such as `gamma: 0.99`.")
    written = {}
    for name, value in (file.data[key] or {}).items():
        try:
            written[name.lower()] = typed(value)
            read_hyperparameter(algorithm, name, written[name.lower()])
        except ValueError as error:
            raise FarmError(f"{file.locate((key, name))}: {error}") from None
    return f"{key} in {file.path.name}", written


def _entry_for(env: str, keys: list[str]) -> str | None:
    """Its own, or else another version's: the Zoo's files lag behind Gymnasium."""

    def unversioned(name: str) -> str:
        return re.sub(r"-v\d+$", "", name.lower())

    name = env.rpartition(":")[2]
    found = [key for key in keys if key.lower() in (env.lower(), name.lower())]
    found += sorted((key for key in keys if unversioned(key) == unversioned(name)), reverse=True)
    if not found and "atari" in keys and _is_atari(name):
        return "atari"
    return next(iter(found), "default" if "default" in keys else None)


def _is_atari(name: str) -> bool:
    if _ATARI.search(name):
        return True
    if not importlib.util.find_spec("ale_py"):
        return False
    from ale_py import roms

    return name.partition("-")[0].lower() in {
        rom.replace("_", "") for rom in roms.get_all_rom_ids()
    }
