"""Reads the package sources of Poetry and PDM, with the order in which each tool asks them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from typing import Any

from cuda_farm.core.environment_files import value_at
from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.worker.environments.package_indexes import expanded

PUBLIC = "pypi"
# uv's: stop at the first index that has the name, or that has a fitting version, or compare all.
FIRST_WITH_NAME, FIRST_THAT_FITS, BEST = "first-index", "unsafe-first-match", "unsafe-best-match"
_POETRY_ORDER = ("default", "primary", "secondary", "supplemental", "explicit")


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    url: str = ""  # none for the public index, which a host's mirror replaces
    login: tuple[str, str] = ("", "")
    is_explicit: bool = False  # asked only for the packages that name it
    is_flat: bool = False
    is_verified: bool = True


@dataclass(frozen=True)
class Sources:
    ordered: Sequence[Source]
    strategy: str
    by_package: Mapping[str, str] = field(default_factory=dict)  # those that have only one


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def poetry_sources(
    project: dict[str, Any],
    named: Mapping[str, str],
    locked: Iterable[dict[str, Any]],
    variables: Mapping[str, str],
) -> Sources:
    """`named` has the source of each dependency that names one."""
    entries = value_at(project, "tool", "poetry", "source")
    ranked = [(_priority(entry), _poetry_source(entry, variables)) for entry in entries]
    has_primary = any(priority in ("default", "primary") for priority, _ in ranked)
    if all(source.name != PUBLIC for _, source in ranked):
        ranked.append(("explicit" if has_primary else "primary", Source(name=PUBLIC)))
    ranked.sort(key=lambda pair: _POETRY_ORDER.index(pair[0]))
    fallbacks = [source.name for priority, source in ranked if priority == "supplemental"]
    strategy = FIRST_WITH_NAME if PUBLIC in fallbacks else FIRST_THAT_FITS if fallbacks else BEST
    by_package = {
        normal(package["name"]): source_of(package)
        for package in locked
        if value_at(package, "source", "type") in (None, "legacy")
    }
    by_package = {name: source.lower() for name, source in (by_package | dict(named)).items()}
    known = [source.name for _, source in ranked]
    for package, name in by_package.items():
        if name not in known:
            raise FarmError(
                f"{package} comes from the source {name}, which pyproject.toml doesn't have. "
                f"{suggestion(name, known)}"
            )
    ordered = [replace(source, is_explicit=priority == "explicit") for priority, source in ranked]
    return Sources(ordered, strategy, by_package)


def source_of(locked: dict[str, Any]) -> str:
    return str(value_at(locked, "source", "reference") or PUBLIC).lower()


def _priority(entry: dict[str, Any]) -> str:
    """Before Poetry 1.5, two of them were switches."""
    older = next((name for name in ("default", "secondary") if entry.get(name)), "primary")
    if (priority := str(entry.get("priority", older)).lower()) not in _POETRY_ORDER:
        raise FarmError(f"The source {entry['name']} has the priority {priority}. Write primary.")
    return priority


def _poetry_source(entry: dict[str, Any], variables: Mapping[str, str]) -> Source:
    start = f"POETRY_HTTP_BASIC_{re.sub('[-.]', '_', entry['name']).upper()}"
    login = variables.get(f"{start}_USERNAME", ""), variables.get(f"{start}_PASSWORD", "")
    return Source(name=entry["name"].lower(), url=entry.get("url", ""), login=login)


def pdm_sources(
    project: dict[str, Any], names: Iterable[str], variables: Mapping[str, str], *, is_locked: bool
) -> Sources:
    """`names` are the packages that are known to be needed."""
    entries = list(value_at(project, "tool", "pdm", "source"))
    if all(entry["name"] != PUBLIC for entry in entries):
        entries.insert(0, {"name": PUBLIC})
    is_ordered = value_at(project, "tool", "pdm", "resolution", "respect-source-order")
    has_patterns = any(entry.keys() & {"include_packages", "exclude_packages"} for entry in entries)
    by_package = {
        name: allowed[0]["name"]
        for name in map(normal, names)
        if len(allowed := _allowed(name, entries)) < len(entries)
    }
    if has_patterns and not is_locked:
        # uv takes no patterns, and what the dependencies need isn't known yet.
        entries.sort(key=lambda e: ("include_packages" not in e, "exclude_packages" in e))
    is_first = is_ordered or (has_patterns and not is_locked)
    ordered = [_pdm_source(entry, variables) for entry in entries]
    return Sources(ordered, FIRST_WITH_NAME if is_first else BEST, by_package)


def _allowed(name: str, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def matches(entry: dict[str, Any], key: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in entry.get(key, ()))

    allowed = [entry for entry in entries if matches(entry, "include_packages")]
    allowed = allowed or [entry for entry in entries if not matches(entry, "exclude_packages")]
    if not allowed:
        raise FarmError(f"Every source excludes {name}. Add it to one's include_packages.")
    return allowed


def _pdm_source(entry: dict[str, Any], variables: Mapping[str, str]) -> Source:
    url, user, password = (
        expanded(entry.get(key, ""), variables) for key in ("url", "username", "password")
    )
    return Source(
        name=entry["name"],
        url=url,
        login=(user, password),
        is_flat=entry.get("type") == "find_links",
        is_verified=entry.get("verify_ssl", True),
    )
