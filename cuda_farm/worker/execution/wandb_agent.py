"""Gives a trial its values as the agent of Weights & Biases would: as arguments, and in a file."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from cuda_farm.spec.sweep_design import WandbRun
from cuda_farm.spec.value_types import typed
from cuda_farm.spec.wandb_file import MACRO, VARIABLE_MACRO
from cuda_farm.worker.execution.arguments import as_own_word

_LOGIN = re.compile("WANDB.*(KEY|TOKEN|BASE_URL)", re.IGNORECASE)
_PREFIXES = {
    "args": "--",
    "args_no_hyphens": "",
    "args_append_hydra": "+",
    "args_override_hydra": "++",
}


def wandb_arguments(
    run: WandbRun, values: Mapping[str, Any], *, variables: Mapping[str, str], folder: Path
) -> list[str]:
    """The rest of the file's `command`, with its macros expanded."""
    words = []
    for word in run.arguments:
        if macro := MACRO.fullmatch(word):
            words += _expanded(macro[1], _nested(run, values), folder)
        else:
            words.append(VARIABLE_MACRO.sub(lambda found: variables[found[1]], word))
    return words


def wandb_mode(own: Mapping[str, str]) -> dict[str, str]:
    """With no login, `wandb.init()` would fail. `own` are the program's variables."""
    has_login = any(value and _LOGIN.search(name) for name, value in own.items())
    with suppress(OSError):
        netrc = Path(own.get("NETRC") or Path.home() / ".netrc")
        has_login = has_login or b"wandb" in netrc.read_bytes()
    return {} if has_login else {"WANDB_MODE": "offline"}


def wandb_variables(run: WandbRun, values: Mapping[str, Any], *, folder: Path) -> dict[str, str]:
    """With these, `wandb.init()` puts the values in `wandb.config`."""
    path = folder / "wandb-config.yaml"
    config = {name: {"value": value} for name, value in _nested(run, values).items()}
    path.write_text(yaml.safe_dump(config))
    return {**run.variables, "WANDB_SWEEP_PARAM_PATH": str(path)}


def _nested(run: WandbRun, values: Mapping[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for name, value in values.items():
        *outer, last = run.paths[name]
        inner = config
        for part in outer:
            inner = inner.setdefault(part, {})
        inner[last] = typed(value)
    return config


def _expanded(macro: str, config: dict[str, Any], folder: Path) -> list[str]:
    if macro == "args_json":
        return [json.dumps(config)]
    if macro == "args_json_file":
        (path := folder / "wandb-config.json").write_text(json.dumps(config))
        return [str(path)]
    if macro == "args_no_equals":
        return [w for name, value in config.items() for w in (f"--{name}", as_own_word(str(value)))]
    if macro == "args_no_boolean_flags":
        given = {name: value for name, value in config.items() if value is not False}
        return [f"--{n}" if value is True else f"--{n}={value}" for n, value in given.items()]
    return [f"{_PREFIXES[macro]}{name}={value}" for name, value in config.items()]
