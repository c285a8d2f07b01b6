"""Looks up the classes that a hyperparameter file names. Each must be of the kind that fits."""

import importlib
import inspect
from collections.abc import Iterable
from typing import Any

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from cuda_farm.worker.program import FarmError, nearest, suggestion
from farm_rl.expressions import Name

# The names that the Zoo has in scope, and what its older files call Gymnasium.
_PREFIXES = {"nn": "torch.nn", "th": "torch", "optim": "torch.optim", "gym": "gymnasium"}
_SHORT_NAMES = {
    "RMSpropTFLike": "stable_baselines3.common.sb2_compat.rmsprop_tf_like.RMSpropTFLike",
    "HerReplayBuffer": "stable_baselines3.HerReplayBuffer",
}
_KINDS: dict[str, type] = {
    "activation_fn": torch.nn.Module,
    "optimizer_class": torch.optim.Optimizer,
    "features_extractor_class": BaseFeaturesExtractor,
}


def find_class(setting: str, text: str, kind: type) -> Any:
    head, dot, rest = _SHORT_NAMES.get(text, text).partition(".")
    module_name, _, name = f"{_PREFIXES.get(head, head)}{dot}{rest}".rpartition(".")
    try:
        module = importlib.import_module(module_name or "torch.nn")
    except ModuleNotFoundError as error:
        raise FarmError(
            f"{setting} = {text}: there is no module {error.name}. Give its folder as CodeDir, or "
            "its package in Requirements."
        ) from None
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, kind)):
        match = None if found else nearest(name, dir(module))
        advice = f"Did you mean {match}?" if match else "Give its full name, module included."
        raise FarmError(f"{setting} = {text}: isn't a kind of {kind.__name__}. {advice}")
    return found


def check_arguments(setting: str, names: Iterable[str], of_class: type) -> None:
    parameters = inspect.signature(of_class).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        optional = [name for name, each in parameters.items() if each.default is not each.empty]
        for name in names:
            if name not in parameters:
                raise FarmError(f"{setting}: has no {name}. {suggestion(name, optional)}")


def with_classes(arguments: dict[str, Any]) -> dict[str, Any]:
    resolved = {}
    for key, value in arguments.items():
        if key in _KINDS:
            text = value.text if isinstance(value, Name) else str(value)
            value = find_class(key, text, _KINDS[key])
        elif isinstance(value, Name):
            raise FarmError(f"{key} = {value.text}: must be a number, a list or text in quotes.")
        resolved[key] = with_classes(value) if isinstance(value, dict) else value
    return resolved
