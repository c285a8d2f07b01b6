"""A sweep's values are text, as typed. This gives them their types, for those who need them."""

import json
import math
import re
from contextlib import suppress
from typing import Any

import yaml

# The one key of a mapping that stands for a value whose text would be taken for another.
EXACT = "$exactly"
_TAG = "tag:yaml.org,2002:"


def typed(value: Any) -> Any:
    """A value as JSON would have it: `3e-4` is a number, and `007` is still text."""
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, dict) and value.keys() == {EXACT}:
        return value[EXACT]
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,17})", value):
        return int(value)
    is_decimal = re.fullmatch(
        r"[-+]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)(e[-+]?\d+)?", value.lower()
    )
    if is_decimal and math.isfinite(float(value)):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


class Misleading(str):
    """Text that W&B reads as something else than `typed` does, such as `no` or a quoted 3.10."""

    value: Any


def as_wandb_reads(node: yaml.Node) -> str:
    """By PyYAML's rules, but for a bare `1e-3`, which is text there and a number to W&B's users."""
    text = value = node.value
    if node.tag.removeprefix(_TAG) in ("bool", "int", "float"):
        with suppress(ValueError, KeyError):  # a tag that doesn't fit its text
            value = yaml.constructor.SafeConstructor().construct_object(node)
    elif (
        isinstance(typed(text), float) and not getattr(node, "style", None) and "e" in text.lower()
    ):
        return str(text)
    if json.dumps(value) == json.dumps(typed(text)):
        return str(text)
    found = Misleading(text)
    found.value = value
    return found


def exactly(value: Any) -> Any:
    """In a form that JSON keeps, and that `typed` turns into what W&B would give."""
    if isinstance(value, list):
        return list(map(exactly, value))
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    return {EXACT: value.value} if isinstance(value, Misleading) else value
