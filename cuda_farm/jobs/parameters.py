"""Checks the parameters of a run, before anything is uploaded or started."""

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from deadline.client.job_bundle.parameters import validate_job_parameter_value

from cuda_farm.errors import FarmError, suggestion
from cuda_farm.jobs.bundle import Bundle
from cuda_farm.shell import user_path

MAX_VALUE_CHARACTERS = 1024  # the service's limit

Definition = dict[str, Any]


def definitions_of(bundle: Bundle, queue_parameters: Sequence[Definition]) -> dict[str, Definition]:
    """The queue's parameters and the bundle's, which win."""
    merged = {item["name"]: item for item in queue_parameters}
    for item in bundle.parameters:
        merged[item["name"]] = merged.get(item["name"], {}) | item
    return {name: item for name, item in merged.items() if "type" in item}


def parse_assignments(assignments: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """`NAME=VALUE` pairs by their declared names, which may be typed in any letter case."""
    names = list(names)
    by_lower_case = {name.lower(): name for name in names}
    given: dict[str, str] = {}
    for assignment in assignments:
        typed, equals, value = assignment.partition("=")
        if not equals:
            raise FarmError(f"-p {assignment}: has no value. Write -p {assignment}=VALUE.")
        name = typed if typed in names else by_lower_case.get(typed.strip().lower())
        if name is None:
            advice = suggestion(typed, names) if names else "This bundle takes none."
            raise FarmError(f"-p {typed}: no such parameter. {advice}")
        if name in given:
            raise FarmError(f"-p {name}: given twice. Keep one.")
        given[name] = value
    return given


def resolve(
    bundle: Bundle, definitions: dict[str, Definition], given: dict[str, str]
) -> dict[str, Any]:
    """Every parameter's value, with paths made absolute. All problems come in one error."""
    values, problems = {}, []
    for name, definition in definitions.items():
        value = given.get(name, definition.get("value", definition.get("default")))
        if value is None:
            about = " ".join(definition.get("description", "").split())
            problems.append(f"{name} has no default. Give it with -p {name}=VALUE. {about}".strip())
            continue
        try:
            values[name] = _checked(definition, _tidied(definition, value))
        except (TypeError, ValueError) as error:
            problems.append(str(error))
    for path in sorted(bundle.assets.input_filenames | bundle.assets.input_directories):
        if not Path(path).exists():
            problems.append(f"asset_references lists {Path(path).absolute()}, which doesn't exist.")
    if problems:
        raise FarmError("\n".join(problems))
    return values


def _tidied(definition: Definition, value: Any) -> Any:
    kind = definition["type"]
    if kind == "PATH" and value:
        if "://" in str(value) and definition.get("dataFlow", "NONE") != "NONE":
            raise ValueError(f"{definition['name']} = {value}: must be a path on this machine.")
        return value if "://" in str(value) else str(user_path(value).absolute())
    if kind == "INT" and isinstance(value, str) and "e" in value.lower():
        with suppress(ValueError, OverflowError):  # 1e6
            return int(float(value)) if float(value).is_integer() else value
    if kind == "STRING":
        choices = definition.get("allowedValues", [])
        alike = [choice for choice in choices if choice.lower() == str(value).lower()]
        return alike[0] if len(alike) == 1 else str(value)
    return value


def _checked(definition: Definition, value: Any) -> Any:
    name = definition["name"]
    choices = [str(choice) for choice in definition.get("allowedValues", [])]
    if definition["type"] == "STRING" and choices and value not in choices:
        raise ValueError(f"{name} = {value}: not allowed. {suggestion(value, choices)}")
    value = validate_job_parameter_value(definition, value)  # type: ignore[arg-type]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{name} = {value}: must be a finite number.")
    if isinstance(value, str) and len(value) > MAX_VALUE_CHARACTERS:
        raise ValueError(f"{name}: longer than {MAX_VALUE_CHARACTERS:,} characters. Use a file.")
    if definition["type"] == "PATH" and value:
        _check_path(definition, Path(value))
    return value


def _check_path(definition: Definition, path: Path) -> None:
    flow = definition.get("dataFlow", "NONE")
    wants_file = definition.get("objectType") == "FILE"
    if "IN" in flow and not path.exists():
        raise ValueError(f"{definition['name']} = {path}: doesn't exist. Check the path.")
    if flow != "NONE" and path.exists() and path.is_dir() == wants_file:
        found, wanted = ("folder", "file") if wants_file else ("file", "folder")
        raise ValueError(f"{definition['name']} = {path}: is a {found}. Give a {wanted}.")


def as_text(value: Any) -> str:
    """As the OpenJD library takes a value."""
    return json.dumps(value) if isinstance(value, bool | list) else str(value)
