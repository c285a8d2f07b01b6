"""Refuses a pyproject.toml or uv.lock that can't be installed, and lists what travels with it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cuda_farm.core.environment_files import (
    LOCK_FILE,
    OTHER_LOCKS,
    PROJECT_FILE,
    SETUP_FILE,
    project_folder,
    read_project,
    read_toml,
    required_python,
    value_at,
    wanted_python,
)
from cuda_farm.core.errors import FarmError, suggestion

_LOCAL_SOURCES = ("editable", "directory", "path", "virtual", "registry")
_LINUX = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "os_name": "posix",
    "extra": "",
}
_PYTHONS = [f"3.{minor}.{patch}" for minor in range(6, 30) for patch in range(40)]


def check_project(
    file: Path, *, cwd: Path, extras: Sequence[str], is_local: bool
) -> dict[Path, bool]:
    """Returns each file or folder that must travel, and whether git's rules apply in it."""
    if file.name == LOCK_FILE and not file.with_name(PROJECT_FILE).is_file():
        raise FarmError(f"{file} has no {PROJECT_FILE} beside it. Give the lock in its project.")
    try:
        folder = project_folder(file, cwd)
        project = read_project(folder)
        _check_python(folder, project, up_to=file.parent)
        wanted = _requirements(folder / PROJECT_FILE, project, extras)
        if file.name == LOCK_FILE:
            places = _check_lock(file, wanted)
        else:
            listed = (value_at(project, "tool", "uv", "sources") or {}).values()
            sources = [s for each in listed for s in (each if isinstance(each, list) else [each])]
            places = {source["path"]: True for source in sources if "path" in source}
    except (AttributeError, KeyError, TypeError) as error:
        raise FarmError(f"{file}: not laid out as such a file must be ({error!r}).") from None
    needed = {file.parent: True}
    for place, is_filtered in places.items():
        path = Path(os.path.normpath(file.parent / place))
        if Path(place).is_absolute() and not is_local:
            raise FarmError(f"{file} names {place}, which a worker lacks. Make the path relative.")
        if not path.exists():
            raise FarmError(f"{file} names {place}, which doesn't exist. Check the path.")
        needed |= {} if Path(place).is_absolute() else {path: is_filtered}
    # Many a .gitignore lists these.
    own = (
        parent / name
        for parent in {folder, file.parent}
        for name in (".python-version", "uv.toml", *OTHER_LOCKS)
    )
    return needed | dict.fromkeys(filter(Path.is_file, own), False)


def has_dependencies(file: Path) -> bool:
    """Many a pyproject.toml only configures tools."""
    if file.name == SETUP_FILE:
        return _has_setuptools_list(file)
    project = read_toml(file)
    is_dynamic = "dependencies" in (value_at(project, "project", "dynamic") or ())
    poetry = value_at(project, "tool", "poetry", "dependencies")
    is_in_setup_cfg = _has_setuptools_list(file) and not file.with_name(SETUP_FILE).exists()
    return bool(
        value_at(project, "project", "dependencies") or is_dynamic or poetry or is_in_setup_cfg
    )


def _has_setuptools_list(beside: Path) -> bool:
    files = filter(Path.is_file, map(beside.with_name, (SETUP_FILE, "setup.cfg")))
    return any(b"install_requires" in file.read_bytes() for file in files)


def _check_python(folder: Path, project: dict[str, Any], *, up_to: Path) -> None:
    wanted, required = wanted_python(folder, up_to=up_to), required_python(project)
    try:
        if not any((SpecifierSet(wanted) & required).filter(_PYTHONS)):
            asks = required if wanted == required else f"{required}, and .python-version {wanted}"
            raise FarmError(
                f"{folder / PROJECT_FILE} asks for Python {asks}. None fits: change it."
            )
    except InvalidSpecifier:
        raise FarmError(
            f'{folder / PROJECT_FILE}: requires-python = "{required}": write it like ">=3.10".'
        ) from None


def _requirements(file: Path, project: dict[str, Any], extras: Sequence[str]) -> list[Requirement]:
    own, poetry = project.get("project"), value_at(project, "tool", "poetry")
    is_workspace = value_at(project, "tool", "uv", "workspace") is not None
    if not (
        own
        or poetry
        or is_workspace
        or _has_setuptools_list(file)
        or file.with_name(SETUP_FILE).is_file()
    ):
        raise FarmError(
            f"{file} has no [project] table, so it lists nothing to install. Give another file."
        )
    groups = value_at(own, "optional-dependencies") or {}
    known = {
        canonicalize_name(name): groups.get(name, [])
        for name in (*groups, *(value_at(poetry, "extras") or ()))
    }
    is_listed = (own or poetry) and "optional-dependencies" not in (value_at(own, "dynamic") or ())
    for extra in extras if is_listed else ():
        if canonicalize_name(extra) not in known:
            advice = suggestion(extra, known) if known else "It has none."
            raise FarmError(f"--extra {extra}: {file} has no such extra. {advice}")
    lists = [
        value_at(own, "dependencies") or [],
        *(known.get(canonicalize_name(e), []) for e in extras),
    ]
    if not all(isinstance(each, list) for each in lists):
        raise FarmError(f'{file}: dependencies must be a list, such as ["numpy>=2"].')
    try:
        return [Requirement(text) for each in lists for text in each]
    except InvalidRequirement as error:
        lines = str(error).splitlines()
        raise FarmError(f"{file}: `{''.join(lines[1:2]).strip()}`: {lines[0]}.") from None


def _check_lock(file: Path, wanted: list[Requirement]) -> dict[str, bool]:
    """Returns the paths that it names."""
    lock = read_toml(file)
    if lock.get("version") != 1 or "package" not in lock:
        raise FarmError(f"{file}: not a lock that this uv reads. Make it again with `uv lock`.")
    versions: dict[str, list[str | None]] = {}
    for package in lock["package"]:
        versions.setdefault(package["name"], []).append(package.get("version"))
    is_overridden = bool(
        value_at(lock, "manifest", "overrides") or value_at(lock, "manifest", "excludes")
    )
    for each in wanted:
        locked = versions.get(canonicalize_name(each.name), [])
        fits = any(v is None or each.specifier.contains(v, prereleases=True) for v in locked)
        # Which Python a worker gets isn't known here.
        is_elsewhere = each.marker and (
            "python" in str(each.marker) or not each.marker.evaluate(_LINUX)
        )
        if not (fits or is_elsewhere or is_overridden):
            raise FarmError(f"{file} is out of date: it lacks {each}. Run `uv lock`.")
    return {
        place: kind != "registry"
        for package in lock["package"]
        for kind, place in package.get("source", {}).items()
        if kind in _LOCAL_SOURCES and "://" not in place
    }
