"""Turns the packages of a poetry.lock or a pdm.lock into pins for uv."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cuda_farm.core.console import say
from cuda_farm.core.environment_files import OTHER_LOCKS, read_toml, value_at
from cuda_farm.worker.environments.package_sources import normal

Package = dict[str, Any]


def locked_packages(folder: Path) -> list[Package]:
    for lock in filter(Path.is_file, map(folder.joinpath, OTHER_LOCKS)):
        say(f"Keeping to the versions in {lock.name}.")
        return list(read_toml(lock).get("package", []))
    return []


def version_pins(locked: Iterable[Package]) -> Iterator[str]:
    """As constraints. A lock has a package twice where it differs by Python or by system."""
    from packaging.version import Version

    markers: dict[str, dict[str, str]] = defaultdict(dict)
    for each in locked:
        is_of_index = value_at(each, "source", "type") in (None, "legacy")
        if is_of_index and not each.keys() & {"git", "path", "url"}:
            marker = each.get("markers") or each.get("marker") or ""
            by_version = markers[each["name"]]
            by_version[each["version"]] = (
                marker if isinstance(marker, str) else marker.get("main", "")
            )
    for name, by_version in markers.items():
        if len(by_version) == 1:
            yield f"{name}=={next(iter(by_version))}"
        elif all(marker and "extra" not in marker for marker in by_version.values()):
            yield from (f"{name}=={version} ; {marker}" for version, marker in by_version.items())
        else:
            versions = sorted(map(Version, by_version))
            yield f"{name}>={versions[0].public},<={versions[-1].public}"


def commit_pins(locked: Iterable[Package], project: dict[str, Any]) -> Iterator[str]:
    """As overrides, since the project names a branch that may have moved."""
    for each in locked:
        origin = each.get("source", each)
        url = origin.get("url") if origin.get("type") == "git" else origin.get("git")
        if url and (commit := origin.get("resolved_reference") or origin.get("revision")):
            url = re.sub(r"^(\w+@[^:/]+):", r"ssh://\1/", url)
            folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
            extras = ",".join(_extras_of(normal(each["name"]), project))
            yield f"{each['name']}[{extras}] @ git+{url}@{commit}{folder}"


def _extras_of(name: str, project: dict[str, Any]) -> Iterator[str]:
    """An override replaces these too."""
    groups = (value_at(project, "project", "optional-dependencies") or {}).values()
    for group in (value_at(project, "project", "dependencies") or (), *groups):
        found = (re.match(r"\s*([\w.-]+)\s*\[(.+?)\]", text) for text in group)
        yield from (each[2] for each in found if each and normal(each[1]) == name)
    for typed, entry in (value_at(project, "tool", "poetry", "dependencies") or {}).items():
        yield from value_at(entry, "extras") or () if normal(typed) == name else ()
