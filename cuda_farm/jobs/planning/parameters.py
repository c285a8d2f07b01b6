"""Checks the parameters of a run, and expands its template with them, before anything starts."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path, PurePath
from typing import Any

from deadline.client.job_bundle.parameters import validate_job_parameter_value
from openjd import model as openjd

from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.planning.bundle import Bundle
from cuda_farm.spec.run_spec import MORE_PARAMETERS

MAX_VALUE_CHARACTERS = 1024  # the service's limit
# A bundle that has MoreParameters takes these in a file, up to what one argument may hold.
MAY_BE_LONG, MAX_LONG_CHARACTERS = ("Command", "Metrics", "OnResume", "Variables"), 100_000
IN_A_FILE = f"(in {MORE_PARAMETERS})"  # what such a parameter then holds

Definition = dict[str, Any]


def definitions_of(bundle: Bundle, queue_parameters: Sequence[Definition]) -> dict[str, Definition]:
    """The queue's parameters and the bundle's, which win."""
    merged = {item["name"]: item for item in queue_parameters}
    for item in bundle.parameters:
        merged[item["name"]] = merged.get(item["name"], {}) | item
    return {name: item for name, item in merged.items() if "type" in item}


def by_declared_name(
    typed_values: Mapping[str, object], definitions: Mapping[str, Definition]
) -> dict[str, str]:
    """The values as text. Their names may have been typed in any letter case."""
    by_lower_case = {name.lower(): name for name in definitions}
    given: dict[str, str] = {}
    for typed, value in typed_values.items():
        name = typed if typed in definitions else by_lower_case.get(typed.strip().lower())
        if name is None:
            advice = suggestion(typed, definitions) if definitions else "This bundle takes none."
            raise FarmError(f"-p {typed}: no such parameter. {advice}")
        if name in given:
            raise FarmError(f"-p {name}: given twice. Keep one.")
        is_list = isinstance(value, list) and definitions[name]["type"].startswith("LIST")
        if not (is_list or isinstance(value, str | Real | PurePath)):
            raise FarmError(f"{name} = {value!r}: give text, a number or a path.")
        given[name] = value if isinstance(value, str) else as_text(value)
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
            may_be_long = name in MAY_BE_LONG and MORE_PARAMETERS in definitions
            limit = MAX_LONG_CHARACTERS if may_be_long else MAX_VALUE_CHARACTERS
            values[name] = _checked(definition, _tidied(definition, value), limit)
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
    if kind == "INT" and isinstance(value, str) and re.search(r"[eE.]", value):
        with suppress(ValueError, OverflowError):  # 1e6, which Python hands over as 1000000.0
            return int(float(value)) if float(value).is_integer() else value
    if kind == "STRING":
        choices = definition.get("allowedValues", [])
        alike = [choice for choice in choices if choice.lower() == str(value).lower()]
        return alike[0] if len(alike) == 1 else str(value)
    return value


def _checked(definition: Definition, value: Any, limit: int) -> Any:
    name = definition["name"]
    choices = [str(choice) for choice in definition.get("allowedValues", [])]
    if definition["type"] == "STRING" and choices and value not in choices:
        raise ValueError(f"{name} = {value}: not allowed. {suggestion(value, choices)}")
    value = validate_job_parameter_value(definition, value)  # type: ignore[arg-type]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{name} = {value}: must be a finite number.")
    if isinstance(value, str) and len(value) > limit:
        raise ValueError(f"{name}: longer than {limit:,} characters. Use a file.")
    if definition["type"] == "PATH" and value:
        _check_path(definition, Path(value))
    return value


def _check_path(definition: Definition, path: Path) -> None:
    flow = definition.get("dataFlow", "NONE")
    wants_file = definition.get("objectType") == "FILE"
    if flow != "NONE" and os.path.lexists(path) and not (path.is_dir() or path.is_file()):
        kind = "a link that leads nowhere" if not path.exists() else "a pipe or a device"
        wanted = "file" if wants_file else "folder"
        raise ValueError(f"{definition['name']} = {path}: is {kind}. Give a {wanted}.")
    if "IN" in flow and not (path.exists() or (wants_file and frames_of(path))):
        raise ValueError(f"{definition['name']} = {path}: doesn't exist. Check the path.")
    if flow != "NONE" and path.exists() and path.is_dir() == wants_file:
        found, wanted = ("folder", "file") if wants_file else ("file", "folder")
        raise ValueError(f"{definition['name']} = {path}: is a {found}. Give a {wanted}.")


def frames_of(path: Path) -> list[Path]:
    """The files of a pattern such as f%04d.png or f####.png, unless a file has that very name."""
    parts = re.split(r"%\d*d|#+", path.name)
    if len(parts) == 1 or path.exists() or not path.parent.is_dir():
        return []
    pattern = re.compile(r"-?\d+".join(map(re.escape, parts)))
    return sorted(each for each in path.parent.iterdir() if pattern.fullmatch(each.name))


def expand(
    template: openjd.JobTemplate, values: dict[str, Any]
) -> tuple[openjd.JobWithSymbolTables, openjd.JobParameterValues]:
    """Values that the template doesn't declare, such as the queue's, are left out."""
    declared = [definition.name for definition in template.parameterDefinitions or []]
    try:
        parameters = openjd.preprocess_job_parameters(
            job_template=template,
            job_parameter_values={name: as_text(values[name]) for name in declared},
            job_template_dir=Path.cwd(),
            current_working_dir=Path.cwd(),
            allow_job_template_dir_walk_up=True,  # the deadline client has checked the defaults
        )
        job = openjd.create_job_with_symbol_tables(
            job_template=template, job_parameter_values=parameters
        )
    except (ValueError, openjd.DecodeValidationError) as error:
        raise FarmError(f"These parameters don't make a valid job: {error}") from None
    return job, parameters


def as_text(value: Any) -> str:
    """As the OpenJD library takes a value."""
    return json.dumps(value) if isinstance(value, bool | list) else str(value)
