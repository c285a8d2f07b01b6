"""Tells which of the project's files the user has edited since a run changed them."""

from pathlib import Path

from cuda_farm.core.hashes import has_content
from cuda_farm.store.snapshot import UNKNOWN, FileEntry, Manifest
from cuda_farm.worker.environments.work_folders import WorkFolder


def with_originals(manifest: Manifest, project: WorkFolder | None) -> Manifest:
    """Notes in each entry which of the user's files it took the place of."""
    if not project:
        return manifest
    uploaded = project.uploaded_among(manifest).items()
    return manifest | {n: manifest[n] | {"replaces": project.hash_of(path)} for n, path in uploaded}


def edited_since(manifest: Manifest, project: WorkFolder | None) -> list[str]:
    """The names whose files now come with the job as neither the run nor its own job had them."""
    if not project:
        return []
    uploaded = sorted(project.uploaded_among(manifest).items())
    return [name for name, path in uploaded if _is_edited(path, manifest[name], project)]


def _is_edited(path: Path, entry: FileEntry, project: WorkFolder) -> bool:
    if path.is_dir():
        return "folder" not in entry and "deleted" not in entry
    if project.hash_of(path) == entry.get("replaces") or has_content(path, entry.get("hash", "")):
        return False
    return entry.get("replaces") != UNKNOWN or path.stat().st_mtime_ns > entry.get("mtime_ns", 0)
