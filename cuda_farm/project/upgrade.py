"""Brings a project that `init` wrote up to date, without touching what its user has changed."""

import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import shell_line
from cuda_farm.project.locations import ARCHIVE
from cuda_farm.project.provenance import (
    RECORD,
    as_written,
    fingerprint,
    fingerprint_in,
    first_release,
    write_record,
)
from cuda_farm.project.scaffold import shipped_files

_STACKS = "stacks/"
# Folders of these work as a whole, and one that the user has deleted gets no new files.
_COLLECTIONS = ("job_bundles", "conda_recipes")


@dataclass
class Upgrade:
    """Each list has paths in the project."""

    refreshed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    current: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # by the user
    behind: list[str] = field(default_factory=list)  # those of them that we have changed too
    deleted: list[str] = field(default_factory=list)  # by the user
    holds_back_stacks: bool = False
    held_bundles: list[str] = field(default_factory=list)

    @property
    def changes_the_farm(self) -> bool:
        return any(name.startswith(_STACKS) for name in (*self.refreshed, *self.removed))


def upgrade_project(project: Path) -> Upgrade:
    shipped, record = dict(shipped_files()), as_written(project)
    upgrade = _compare(project, shipped)
    if not (project / RECORD).exists() and not (upgrade.refreshed or upgrade.current):
        raise FarmError(
            f"{project} holds no project to upgrade. To write one: "
            f"{shell_line(['cuda-farm', 'init', str(project)])}"
        )
    for name in (*upgrade.added, *upgrade.refreshed):
        _replace(project / name, shipped[name])
    for name in upgrade.removed:
        (project / name).unlink()
        del record[name]
    for name in (*upgrade.added, *upgrade.refreshed, *upgrade.current):
        record[name] = fingerprint(name, shipped[name])
    write_record(project, record)
    return upgrade


def outdated_notice(folder: Path) -> str | None:
    """One line, if an upgrade would refresh this bundle, this recipe or these stacks."""
    project = folder.parents[1] if folder.parent.name in _COLLECTIONS else folder.parent
    part = folder.relative_to(project).as_posix()
    if not (folder.parent.name in _COLLECTIONS or f"{part}/" == _STACKS):
        return None
    with suppress(OSError):
        upgrade = _compare(project, dict(shipped_files(part)), under=f"{part}/")
        if upgrade.refreshed or upgrade.removed:
            where = "." if project == Path.cwd() else str(project)
            command = shell_line(["cuda-farm", "init", where, "--upgrade"])
            return f"{part} is from another version of cuda-farm. To refresh it: {command}"
    return None


def _compare(project: Path, shipped: dict[str, bytes], *, under: str = "") -> Upgrade:
    record, released, upgrade = as_written(project), first_release(), Upgrade()
    for name in sorted(name for name in {*shipped, *record} if name.startswith(under)):
        ours = fingerprint(name, shipped[name]) if name in shipped else None
        theirs = fingerprint_in(project, name)
        if theirs is None:
            is_deleted = name in record or _is_in_deleted_folder(project, name, record)
            (upgrade.deleted if is_deleted else upgrade.added).extend([name] if ours else [])
        elif theirs == ours:
            upgrade.current.append(name)
        elif theirs in (record.get(name), released.get(name)):
            (upgrade.refreshed if ours else upgrade.removed).append(name)
        else:
            upgrade.changed.append(name)
            upgrade.behind += [name] if ours and ours != record.get(name) else []
    # The new stacks don't import the constructs that the first release kept beside them.
    if any(name.startswith(_STACKS) and name not in shipped for name in upgrade.changed):
        upgrade.holds_back_stacks = True
        _hold_back(upgrade, _STACKS)
    # A bundle's scripts only work with those of their own release. Its runtime works with any.
    scripts = (name for name in upgrade.behind if name.startswith("job_bundles/"))
    for bundle in sorted({n.partition("scripts/")[0] for n in scripts if "/scripts/" in n}):
        if _hold_back(upgrade, bundle):
            upgrade.held_bundles.append(bundle)
    return upgrade


def _hold_back(upgrade: Upgrade, folder: str) -> bool:
    """Returns whether there was anything to hold back."""
    lists = (upgrade.refreshed, upgrade.added, upgrade.removed)
    held = {n for names in lists for n in names if n.startswith(folder) and n != folder + ARCHIVE}
    for names in lists:
        names[:] = [name for name in names if name not in held]
    return bool(held)


def _is_in_deleted_folder(project: Path, name: str, record: dict[str, str]) -> bool:
    folder = "/".join(name.split("/")[:2])
    was_written = any(other.startswith(f"{folder}/") for other in record)
    return was_written and not (project / folder).exists()


def _replace(path: Path, content: bytes) -> None:
    """In one step: a file cut short would pass for one that the user has changed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
