"""A spec as a run's store holds it, so that a resume needs nothing else.

It has no absolute path, since the project may be elsewhere by then, and no value that looks like a
password, since a run's folder gets shared.
"""

import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from cuda_farm.core.own_program import parameters_in
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.core.secrets.secret_values import looks_like_secret
from cuda_farm.spec.fields import Trait
from cuda_farm.spec.run_spec import PARAMETERS, RunSpec, fields_with

FORMAT = 1
MAX_FILE_BYTES = 2**18
# Stands for the bundle of a job file with steps.
PIPELINE = "pipeline"
# Starts the name of a bundle's own parameter, among `paths`, `files` and a task's arguments.
OWN = "parameters."
# These fields hold values by name. One that is a path is stored as FIELD.NAME among `paths`.
BY_NAME = ("parameters", "named_data", "each")
_LOGIN = r"://[^/\s]*@"  # in an address


class StoredFile(TypedDict):
    name: str
    text: str  # in Latin-1, which stands for any bytes


class StoredSpec(TypedDict):
    format: int
    id: str  # finds the receipt, on the machine that submitted it. A task leaves it empty.
    bundle: str
    settings: dict[str, Any]  # the stated fields, but for paths. A withheld variable is null.
    paths: dict[str, str | None]  # from the project's top, or null where that isn't known
    files: dict[str, StoredFile]  # the small ones among `paths`
    landmarks: list[str]  # some of the project's files, to recognize a copy of it by


def stored_spec(
    spec: RunSpec, *, bundle: str, project: Path | None = None, landmarks: Sequence[str] = ()
) -> StoredSpec:
    settings = spec.without("resume").stated
    for name in {"parameters", *settings}.intersection(BY_NAME):
        settings[name] = {n: v for n, v in getattr(spec, name).items() if not isinstance(v, Path)}
    if spec.variables:
        settings["variables"] = {
            name: None if looks_like_secret(name, value) else value  # from another client
            for name, value in spec.variables.items()
        }
    paths = dict(paths_in(spec))
    for field in fields_with(Trait.NOT_RESUMED):
        if paths.pop(field.name, None):
            del settings[field.name]
    for name in settings.keys() & {"include", "exclude"} if project else ():
        settings[name] = [_pattern_from(project, pattern) for pattern in settings[name]]
    return StoredSpec(
        format=FORMAT,
        id=uuid.uuid4().hex,
        bundle=bundle,
        settings={name: value for name, value in settings.items() if name not in paths},
        paths={name: _path_from(project, path) for name, path in paths.items()},
        files={name: file for name, path in paths.items() if (file := _small_input(name, path))},
        landmarks=list(landmarks),
    )


def stored_spec_of_task(spec: RunSpec, arguments: Mapping[str, str]) -> StoredSpec:
    """For a job that another client submitted. Its paths are the worker's, and aren't kept."""
    # A template of 76af267 passes a bundle's own parameters only to its program.
    texts = parameters_in(word for word in spec.command if spec.is_own_program and "=" in word)
    texts |= {n.removeprefix(OWN): text for n, text in arguments.items() if n.startswith(OWN)}
    own = {n: Path(v) if _is_path(v) else v for n, v in texts.items() if n not in PARAMETERS}
    if spec.is_own_program:
        spec = spec.without("command", "is_own_program")
    stored = stored_spec(spec.updated(parameters=own), bundle=arguments.get("Bundle", ""))
    return stored | {"id": ""}


def paths_in(spec: RunSpec) -> Iterator[tuple[str, Path]]:
    yield from ((name, value) for name, value in spec.stated.items() if isinstance(value, Path))
    for name in BY_NAME:
        values = getattr(spec, name).items()
        yield from ((f"{name}.{n}", value) for n, value in values if isinstance(value, Path))
    if Path(spec.what).is_absolute():
        yield "what", Path(spec.what)


def _is_path(value: str) -> bool:
    return Path(value).is_absolute() and os.path.exists(value)  # noqa: PTH110


def _path_from(project: Path | None, path: Path) -> str | None:
    if project:
        with suppress(ValueError):  # on another drive
            real = Path(os.path.realpath(path.parent), path.name)
            inside = (each for each in (path, real) if each.is_relative_to(project))
            return Path(os.path.relpath(next(inside, real), project)).as_posix()
    return None


def _pattern_from(project: Path | None, pattern: str) -> str:
    relative = _path_from(project, Path(pattern)) if Path(pattern).is_absolute() else None
    return f"./{relative}" if relative else pattern


def _small_input(name: str, path: Path) -> StoredFile | None:
    """Code and data aren't settings: a resume takes them as they are then."""
    with suppress(OSError):
        is_setting = name.partition(".")[0] not in ("what", "data_file", "named_data")
        if is_setting and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            text = path.read_bytes().decode("latin-1")
            is_private = re.search(_LOGIN, text) or looks_like_credentials(path)
            return None if is_private else StoredFile(name=path.name, text=text)
    return None
