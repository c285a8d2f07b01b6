"""Writes a project of the user's own from the shipped one, and brings it up to date."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.core.files import write_atomically
from cuda_farm.core.shell import shell_line
from cuda_farm.project.locations import APP, ARCHIVE, COLLECTIONS, shipped_project, source_files
from cuda_farm.project.provenance import Record, fingerprint, fingerprint_in, is_within

# What every project gets. Other bundles and recipes run from the installation, unless copied.
PARTS = (*APP, "cdk.json", "farm.yaml", "job_bundles/gpu_test")
IGNORED = f"__pycache__/\ncdk.out/\nruns/\njob_bundles/*/{ARCHIVE}\n".encode()


@dataclass
class Upgrade:
    """Each list has paths in the project."""

    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # by the user, and so kept
    deleted: list[str] = field(default_factory=list)  # by the user, and so left out
    kept_folders: dict[str, list[str]] = field(default_factory=dict)  # with the user's changes


def write_project(project: Path, copies: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Overwrites nothing. Returns the files written, and what was there already and differs."""
    record, folders = Record.read(project), list(map(_shipped_folder, copies))
    record.copies += folders
    # A bundle's files work only with each other, so ours aren't mixed into one that is there.
    present = [folder for folder in folders if source_files(project, folder)]
    written, kept = [], list(present)
    for name, content in _shipped_files([f for f in folders if f not in present]).items():
        if (found := fingerprint_in(project, name)) is None:
            write_atomically(project / name, content)
            written.append(name)
        elif found != fingerprint(name, content):
            kept.append(name)
            continue
        record.files[name] = fingerprint(name, content)
    record.write()
    return written, kept


def upgrade_project(project: Path, copies: Sequence[str] = ()) -> Upgrade:
    if not (record := Record.read(project)).files:
        raise FarmError(
            f"{project} holds no project to upgrade. To write one: "
            f"{shell_line(['cuda-farm', 'init', str(project)])}"
        )
    record.copies += map(_shipped_folder, copies)
    shipped = _shipped_files(record.copies)
    upgrade = _plan_upgrade(record, shipped)
    for name in upgrade.written:
        write_atomically(project / name, shipped[name])
    for name in upgrade.removed:
        _remove(project, name)
    for name in [name for name in record.files if name not in shipped]:
        if not is_within(name, *upgrade.kept_folders):
            del record.files[name]
    for name, content in shipped.items():
        if fingerprint_in(project, name) == (ours := fingerprint(name, content)):
            record.files[name] = ours
    record.write()
    return upgrade


def is_outdated(project: Path) -> bool:
    """Whether an upgrade would change its CDK app."""
    if not (record := Record.read(project)).files:
        return False
    upgrade = _plan_upgrade(record, _shipped_files(record.copies))
    return any(is_within(name, *APP) for name in (*upgrade.written, *upgrade.removed))


def _plan_upgrade(record: Record, shipped: dict[str, bytes]) -> Upgrade:
    names, upgrade = sorted({*shipped, *record.files}), Upgrade()
    # A bundle or recipe that the user has changed is theirs, and stays whole.
    for folder in sorted({"/".join(n.split("/")[:2]) for n in names if is_within(n, *COLLECTIONS)}):
        if source_files(record.project, folder) and (changes := record.changes_in(folder)):
            upgrade.kept_folders[folder] = changes
    # So do stacks with a changed construct that ours no longer import: it would stop deploying.
    changes = record.changes_in("stacks")
    if any(
        n in record.files and n not in shipped and (record.project / n).exists() for n in changes
    ):
        upgrade.kept_folders["stacks"] = changes
    for name in (name for name in names if not is_within(name, *upgrade.kept_folders)):
        ours = fingerprint(name, shipped[name]) if name in shipped else None
        if (theirs := fingerprint_in(record.project, name)) == ours:
            continue
        if theirs == record.files.get(name):
            (upgrade.written if ours else upgrade.removed).append(name)
        else:
            (upgrade.deleted if theirs is None else upgrade.changed).append(name)
    return upgrade


def _shipped_folder(typed: str) -> str:
    """The path of a bundle or recipe, by its name in any letter case and with `-` or `_`."""
    found = (path for part in COLLECTIONS for path in sorted((shipped_project() / part).iterdir()))
    folders = {path.name: f"{path.parent.name}/{path.name}" for path in found if path.is_dir()}
    for name, folder in folders.items():
        if name.replace("-", "_") == Path(typed).name.lower().replace("-", "_"):
            return folder
    raise FarmError(f"--copy {typed}: no such bundle or recipe. {suggestion(typed, folders)}")


def _shipped_files(copies: Sequence[str]) -> dict[str, bytes]:
    source = shipped_project()
    files = {name: (source / name).read_bytes() for name in source_files(source, *PARTS, *copies)}
    if os.name == "nt":  # which has no `python3`
        settings = json.loads(files["cdk.json"]) | {"app": "python app.py"}
        files["cdk.json"] = json.dumps(settings, indent=2).encode()
    return files | {".gitignore": IGNORED}


def _remove(project: Path, name: str) -> None:
    """Also removes each folder above it that then holds only generated files."""
    (project / name).unlink()
    for part in Path(name).parents[:-1]:
        if source_files(project, part.as_posix()):
            return
        shutil.rmtree(project / part / "__pycache__", ignore_errors=True)
        (project / part / ARCHIVE).unlink(missing_ok=True)
        with suppress(OSError):  # a job's outputs are there
            (project / part).rmdir()
