"""A trial's command line."""

import json
import re
from typing import Any

from cuda_farm.worker.sweep import typed

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def fill(command: list[str], folders: dict[str, str], values: dict[str, Any]) -> list[str]:
    """A value goes where `{name}` stands, or else at the end as `--name value`."""
    known = {name: _text(value) for name, value in values.items()} | folders
    placed = {name for word in command for name in _PLACEHOLDER.findall(word)} - folders.keys()
    # One pass, so that a value which looks like a placeholder stays as it is.
    words = [_PLACEHOLDER.sub(lambda found: known.get(found[1], found[0]), w) for w in command]
    for name, value in values.items():
        if name not in placed and value is not None:
            words.append(name if name.startswith("-") else f"--{name}")
            words += map(_text, value if isinstance(value, list) else [value])
    return words


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(typed(value))
