"""Tells which of the project's files the user has edited since a run changed them."""

from cuda_farm.core.layout import WORK, area_of
from cuda_farm.store.snapshot import UNKNOWN, FileEntry, Manifest
from cuda_farm.worker.environments.work_folders import WorkFolder


def with_originals(manifest: Manifest, project: WorkFolder | None) -> Manifest:
    """Notes in each entry which of the user's files it took the place of."""
    noted: Manifest = {}
    for name, entry in manifest.items():
        original = project.uploaded_hash(name) if project and area_of(name) == WORK else ""
        if original != entry.get("replaces", ""):
            entry = entry | {"replaces": original}
        noted[name] = entry
    return noted


def edited_since(manifest: Manifest, project: WorkFolder | None) -> list[str]:
    """The names whose files came with this job as neither the run nor its own job had them."""
    if not project:
        return []
    uploaded = (name for name in manifest if area_of(name) == WORK and project.uploaded(name))
    return [name for name in uploaded if _is_edited(name, manifest[name], project)]


def _is_edited(name: str, entry: FileEntry, project: WorkFolder) -> bool:
    path, original = project.uploaded(name), entry.get("replaces", "")
    assert path
    if path.is_dir():
        return "folder" not in entry and "deleted" not in entry
    if project.uploaded_hash(name) in (original, entry.get("sha256")):
        return False
    return original != UNKNOWN or path.stat().st_mtime_ns > entry.get("mtime_ns", 0)
