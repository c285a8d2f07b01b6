"""Words a validation error for the person who typed the file."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cuda_farm.config.budget import BudgetConfig
from cuda_farm.config.farm import FarmConfig, MonitorConfig
from cuda_farm.config.fleet import FleetConfig
from cuda_farm.config.values import Section, SettingError
from cuda_farm.core.errors import nearest
from cuda_farm.core.yaml_file import KeyPath, YamlFile, dotted

MAX_PROBLEMS_SHOWN = 10
_MAX_VALUE_SHOWN = 70

_SECTIONS: dict[str, type[Section]] = {
    "fleets": FleetConfig,
    "budget": BudgetConfig,
    "monitor": MonitorConfig,
}
_WORDING = {
    "missing": "missing. Add it.",
    "greater_than": "too small. Use more than {gt:,g}.",
    "greater_than_equal": "too small. Use at least {ge:,g}.",
    "less_than_equal": "too large. Use at most {le:,.0f}.",
    "int_from_float": "not a whole number. Round it.",
    "int_parsing_size": "too large. Use a smaller number.",
    "too_long": "too many. List at most {max_length}.",
    "int_type": "must be one whole number.",
    "float_type": "must be one number.",
    "string_type": "must be text, on the key's own line.",
    "datetime_type": "must be a date, such as 2027-03-31.",
    "tuple_type": "must be a list, such as [a, b].",
    "dict_type": "must hold `name: value` lines, indented below it.",
    "model_type": "must hold `key: value` lines, with a space after each colon.",
}


def describe_problems(
    file: YamlFile, error: ValidationError, *, on_unknown: Callable[[KeyPath], str] | None = None
) -> str:
    """One line for each problem: the file and line, the key, its value and the fix.

    `on_unknown` advises on a key of another file than farm.yaml.
    """
    problems = [_describe(file, each, on_unknown or _advise_on_unknown) for each in error.errors()]
    if (hidden := len(problems) - MAX_PROBLEMS_SHOWN) > 0:
        problems[MAX_PROBLEMS_SHOWN:] = [f"... and {hidden} more."]
    return "\n".join(problems)


def _describe(file: YamlFile, details: ErrorDetails, on_unknown: Callable[[KeyPath], str]) -> str:
    key: KeyPath = tuple(part for part in details["loc"] if part != "[key]")
    context = details.get("ctx", {})
    value = _typed_value(file.data, key) if details["type"] != "missing" else None
    if cause := context.get("error"):
        problem = str(cause)
        if isinstance(cause, SettingError):
            key += cause.key
            value = _typed_value(file.data, key)
    elif details["type"] == "extra_forbidden":
        problem = f"unknown key. {on_unknown(key)}"
    elif wording := _WORDING.get(details["type"]):
        problem = wording.format(**context)
    else:
        problem = f"{details['msg']}."
    shown = "" if value is None or isinstance(value, dict) else f" = {_show(value)}"
    return f"{file.locate(key)}: {dotted(key) or 'the file'}{shown}: {problem}"


def _advise_on_unknown(key: KeyPath) -> str:
    typed = str(key[-1])
    section = _SECTIONS[str(key[0])] if len(key) > 1 else FarmConfig
    homes: dict[str, type[Section]] = {
        "at the top level, unindented": FarmConfig,
        "under a fleet": FleetConfig,
    }
    for place, home in homes.items():
        if typed in home.keys():  # noqa: SIM118
            return f"It belongs {place}."
    if match := nearest(typed, section.keys()):
        return f"Did you mean {match}?"
    return f"The keys here are {', '.join(section.keys())}."


def _typed_value(data: Any, key: KeyPath) -> Any:
    for part in key:
        if isinstance(data, dict):
            data = data.get(part)
        elif isinstance(data, list) and isinstance(part, int):
            data = data[part]
    return data


def _show(value: Any) -> str:
    text = f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: _MAX_VALUE_SHOWN + 1])
    return text if len(text) <= _MAX_VALUE_SHOWN else f"{text[:_MAX_VALUE_SHOWN]}..."
