"""Lays one spec over another: a resumed run's, then a job file's, then the command line's."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.planning.arguments import merge_arguments
from cuda_farm.jobs.planning.bundle import Bundle
from cuda_farm.jobs.planning.data_source import data_fields
from cuda_farm.jobs.planning.parameters import Definition, by_declared_name
from cuda_farm.spec import kinds, named_data
from cuda_farm.spec.run_spec import FIELDS, PARAMETERS, RunSpec

_WITHOUT_A_CAP = "Nothing would stop it, so remove the cap. `budget` in farm.yaml limits all jobs."


class Lost(str):
    """Stands for a setting of the resumed run that can't be recovered here, and says why."""


def laid_over(weaker: RunSpec, stronger: RunSpec) -> RunSpec:
    """Values by name merge, repeated options add up, and anything else is replaced."""
    groups = {FIELDS[name].group for name, value in stronger.stated.items() if value} - {""}
    replaced = [name for name, field in FIELDS.items() if field.group in groups]
    replaced = [name for name in replaced if not (name == "each" and stronger.each)]
    if stronger.gpus == 0:
        replaced += ["gpu_memory_gib", "device"]
    if weaker.gpus == 0 and (stronger.gpu_memory_gib or stronger.device.lower() == "cuda"):
        replaced.append("gpus")
    if weaker.names_program and not stronger.names_program:
        stronger = stronger.without("what", "module", "typed_command", "folder")
    merged = weaker.without(*replaced).stated
    if weaker.exclude:
        merged["exclude"] = [each for each in weaker.exclude if each not in stronger.include]
    for name, new in stronger.stated.items():
        merged[name] = _merged(name, merged.get(name), new)
    return RunSpec(**merged)


def _merged(name: str, old: Any, new: Any) -> Any:
    kind = FIELDS[name].kind
    if not (old and new) or isinstance(old, Lost):
        return new
    if name == "args":
        return merge_arguments(old, new, of_job_file=True)
    if isinstance(kind, kinds.Assignments):
        return {**old, **new}
    return list(dict.fromkeys([*old, *new])) if isinstance(kind, kinds.Items) else new


def fitted_to(
    bundle: Bundle,
    definitions: Mapping[str, Definition],
    spec: RunSpec,
    *,
    folder: Path,
    is_local: bool,
) -> RunSpec:
    """Makes a source fit to merge: each setting in one place, and its paths absolute.

    They start in `folder`.
    """
    own: dict[str, Any] = by_declared_name(spec.parameters, definitions)
    stated = spec.without("parameters", "data").stated
    data = data_fields(spec.data, folder=folder, is_local_run=is_local)
    stated |= data
    if "named_data" in data and named_data.PARAMETERS[0] not in definitions:
        raise FarmError(f"--data NAME=SOURCE: {bundle.name} takes no input by name. Remove it.")
    if spec.each:
        if "SweepFile" not in definitions or not bundle.uses_runtime:
            raise FarmError(f"--each: {bundle.name} runs no trials. Remove it.")
        if own.get("SweepFile"):
            raise FarmError("--each and --sweep both list the trials. Put all under `grid:`.")
        stated["each"] = {
            name: folder / user_path(v[1:]) if isinstance(v, str) and v.startswith("@") else v
            for name, v in spec.each.items()
        }
    for name, field in PARAMETERS.items():
        if field.name == "usd_per_hour" and name not in definitions:
            continue  # it is then only shown
        if "" in spec.data and field.group == "data" and own.get(name):
            raise FarmError(f"--data and -p {name} set the same thing. Keep one.")
        if stated.get(field.name) or (name == "DataDir" and "data_file" in data):
            label = "--data" if field.group == "data" else field.label
            if name not in definitions:
                advice = _WITHOUT_A_CAP if field.name == "max_cost" else "Remove it."
                raise FarmError(f"{label}: {bundle.name} has no parameter {name}. {advice}")
            if name in own:
                raise FarmError(f"{label} and -p {name} set the same thing. Keep one.")
        if not bundle.uses_runtime:
            # Another bundle's parameter of that name may be of another type.
            if field.name != "resume" and (value := stated.get(field.name)):
                own[name] = field.kind.to_text(value)
            if field.name not in ("resume", "job_name"):  # which planning itself reads
                stated.pop(field.name, None)
        elif name in own:
            stated |= _as_field(name, own)
    for name, value in own.items():
        if value and definitions[name]["type"] == "PATH" and "://" not in value:
            own[name] = value if isinstance(value, Lost) else folder / user_path(value)
    stated |= {n: folder / user_path(path) for n, path in stated.items() if isinstance(path, Path)}
    return RunSpec(**stated, **({"parameters": own} if own else {}))


def _as_field(name: str, own: dict[str, Any]) -> dict[str, Any]:
    """A bad value stays a parameter, to be refused along with any others."""
    field, text = PARAMETERS[name], own[name]
    try:
        value = text if isinstance(text, Lost) else field.kind.from_text(text, name)
    except FarmError:
        return {}
    del own[name]
    return {field.name: value}


def with_patterns_from_here(typed: RunSpec) -> RunSpec:
    """For a program in another folder, where --include and --exclude would otherwise start."""

    def from_here(pattern: str) -> str:
        path = user_path(pattern).absolute()
        return str(path) if pattern and os.path.lexists(path) else pattern

    names = typed.stated.keys() & {"include", "exclude"}
    return typed.updated(**{name: list(map(from_here, getattr(typed, name))) for name in names})
