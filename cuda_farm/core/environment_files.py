"""Reads the files that `Requirements` takes: a project's, its lock, and conda's."""

import re
import tomllib
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.core.yaml_file import KeyPath, YamlFile, dotted, read_yaml

PROJECT_FILE, LOCK_FILE, SETUP_FILE = "pyproject.toml", "uv.lock", "setup.py"
# Beside a pyproject.toml, these pin the versions of what it lists.
OTHER_LOCKS = ("poetry.lock", "pdm.lock")
MAX_TOML_BYTES = 2**25
CONDA_KEYS = ("name", "channels", "dependencies", "prefix", "variables", "platforms", "category")
_EXPORTS = {
    "pipfile": "pipenv requirements > requirements.txt",
    "pipfile.lock": "pipenv requirements > requirements.txt",
    "pixi.toml": "pixi workspace export conda-environment environment.yml",
    "pixi.lock": "pixi workspace export conda-environment environment.yml",
}


class Kind(Enum):
    PIP = "pip"
    PROJECT = "project"
    LOCK = "lock"
    CONDA = "conda"


def kind_of(path: Path) -> Kind:
    name, start = path.name.lower(), f"--requirements {path.name}:"
    if path.name in (PROJECT_FILE, LOCK_FILE, SETUP_FILE):
        return Kind.LOCK if path.name == LOCK_FILE else Kind.PROJECT
    if name in (PROJECT_FILE, LOCK_FILE):
        raise FarmError(f"{start} uv reads it only as {name}. Rename it.")
    if name in _EXPORTS:
        raise FarmError(f"{start} can't be installed. Name the file from `{_EXPORTS[name]}`.")
    if name in (*OTHER_LOCKS, "setup.cfg"):
        raise FarmError(f"{start} is read with the {PROJECT_FILE} beside it. Name that.")
    if "dockerfile" in name:
        raise FarmError(f"{start} workers build no images. Push it, and pass --image.")
    return Kind.CONDA if name.endswith((".yml", ".yaml")) else Kind.PIP


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise FarmError(
                f"{path}: larger than {MAX_TOML_BYTES >> 20} MiB. Is it the right file?"
            )
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise FarmError(f"{path}: can't be read ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise FarmError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FarmError(f"{path}: not valid TOML: {error}.") from None


def read_project(folder: Path) -> dict[str, Any]:
    """A project that has only a setup.py gives nothing."""
    return read_toml(folder / PROJECT_FILE) if (folder / PROJECT_FILE).exists() else {}


def pip_start(file: Path) -> Path:
    """Where a pip file's packages' paths start. In requirements/dev.txt, `-e .` is the project."""
    is_project = [
        any((folder / name).is_file() for name in (PROJECT_FILE, SETUP_FILE))
        for folder in (file.parent, file.parent.parent)
    ]
    with file.open("rb") as content:
        names_itself = re.search(
            rb"(?m)^(-e +|--editable[ =])?\./?(\[.*\])?\s*$", content.read(2**22)
        )
    return file.parent.parent if names_itself and is_project == [False, True] else file.parent


def value_at(document: Any, *keys: str) -> Any:
    """None if any of the keys is missing."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def project_folder(file: Path, cwd: Path) -> Path:
    """A workspace has one lock, and installs the member that the command runs in."""
    if file.name == LOCK_FILE and cwd != file.parent:
        sources = [package.get("source", {}) for package in read_toml(file).get("package", [])]
        members = {file.parent / (s.get("editable") or s.get("virtual") or "") for s in sources}
        return next((each for each in (cwd, *cwd.parents) if each in members), file.parent)
    return file.parent


def wanted_python(folder: Path, *, up_to: Path) -> str:
    """As a version specifier: that of `.python-version`, or else the project's. It may be empty."""
    for parent in (folder, *folder.parents):
        if (parent == folder or parent.is_relative_to(up_to)) and (
            file := parent / ".python-version"
        ).is_file():
            text = file.read_text("utf-8-sig", errors="replace")
            # Anything else names one of pyenv's environments.
            if found := re.search(r"(?m)^\s*(?:c?python[-@]?)?(3\.\d+(\.\d+)?)\b", text):
                return f"=={found[1]}" if found[2] else f"=={found[1]}.*"
    return required_python(read_project(folder))


def required_python(project: dict[str, Any]) -> str:
    if text := value_at(project, "project", "requires-python"):
        return str(text)
    poetry = str(value_at(project, "tool", "poetry", "dependencies", "python") or "").strip("* ")
    poetry = re.sub(r"^~?(3\.\d+)[.\d]*$", r"==\1.*", poetry.removesuffix("."))
    return "" if "|" in poetry else poetry.replace("^", ">=")


@dataclass(frozen=True, kw_only=True)
class CondaFile:
    channels: list[str]
    packages: list[str]
    pip_lines: list[str]
    variables: dict[str, str]
    # Anaconda's own channel needs a licence, so conda-forge stands in for it.
    names_defaults: bool


def read_conda_file(path: Path) -> CondaFile:
    file = read_yaml(path)
    if not isinstance(file.data, dict):
        raise FarmError(f"{path}: holds no conda environment. List packages under `dependencies:`.")
    for key in sorted(file.data.keys() - set(CONDA_KEYS)):
        if not file.data.get("dependencies") or key.lower() in CONDA_KEYS or key == "pip":
            advice = (
                "Put it under `dependencies:`." if key == "pip" else suggestion(key, CONDA_KEYS)
            )
            raise _fault(file, (key,), f"not a key of a conda environment. {advice}")
    listed = file.data.get("dependencies")
    if not (listed and isinstance(listed, list)):
        raise _fault(file, ("dependencies",), "must list packages, each after a dash.")
    packages, pip_lines = [], []
    for index, item in enumerate(listed):
        if isinstance(item, dict) and item.keys() == {"pip"}:
            pip_lines += _texts(file, ("dependencies", index, "pip"), item["pip"])
        elif item is not None:
            packages += _texts(file, ("dependencies", index), [item])
    channels = _texts(file, ("channels",), file.data.get("channels"))
    channels += [spec.partition("::")[0] for spec in packages if "::" in spec]
    variables = file.data.get("variables") or {}
    if not (isinstance(variables, dict) and all(type(v) is str for v in variables.values())):
        raise _fault(file, ("variables",), "must hold `NAME: value` lines.")
    return CondaFile(
        channels=[name for name in dict.fromkeys(channels) if not name.endswith("defaults")],
        packages=[re.sub("^(conda-forge|defaults)::", "", spec) for spec in packages],
        pip_lines=pip_lines,
        variables=variables,
        names_defaults="defaults" in channels,
    )


def _texts(file: YamlFile, key: KeyPath, items: Any) -> list[str]:
    if not (isinstance(items or [], list) and all(isinstance(i, str) for i in items or [])):
        raise _fault(file, key, "must be a list of names, each after a dash, or a `pip:` list.")
    return [item.strip() for item in items or []]


def _fault(file: YamlFile, key: KeyPath, problem: str) -> FarmError:
    return FarmError(f"{file.locate(key)}: {dotted(key)}: {problem}")
