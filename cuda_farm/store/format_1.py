"""Reads the stores of format 1 as those of today.

A trial had up to three manifests there, and a run named the runs before it by absolute address.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from cuda_farm.core.layout import ASIDE, CHECKPOINT, CODE, LOG, REWOUND_LOG, WORK, area_of
from cuda_farm.core.records import TaskRecord
from cuda_farm.store.snapshot import UNKNOWN, Manifest, SaveNote, Snapshot, TrialState
from cuda_farm.store.store import FolderStore, Store

# All the runs of a local output folder shared this store.
LOCAL_FOLDER = "store"
KINDS = ("results", "checkpoints", "outputs")


def local_id(store: Store, plan: TaskRecord | None) -> str:
    """One that no other folder's run has, so that the run can be copied beside others."""
    identity = plan["run"] if plan else " ".join(store.all_keys())
    return f"local-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def earlier_store(address: str, home: Store, own: Store, plan: TaskRecord | None) -> Store:
    if address.startswith("s3://") or not isinstance(own, FolderStore):
        return home.inside(address.rpartition("/")[2])
    # The two output folders may have been moved together.
    made_at = dict(plan or {}).get("stores", [own.address])[0]  # type: ignore[index]
    moved = Path(os.path.normpath(own.folder / os.path.relpath(address, made_at)))
    return FolderStore(moved if moved.is_dir() else Path(address))


def trial_state(store: Store, key: str) -> TrialState | None:
    result, saves, outputs = (json.loads(store.read(f"{kind}/{key}") or "{}") for kind in KINDS)
    state = TrialState(format=1, attempt=0, snapshots=[])
    if running := saves or outputs:
        notes = running.get("saves") or [{} for _ in running["generations"]]
        state["snapshots"] = list(map(_snapshot, map(_entries, running["generations"]), notes))
    if "pattern" in saves:
        state["pattern"] = saves["pattern"]
    if result:
        state["result"], state["delivered"] = result["record"], _entries(result["files"])
        state["snapshots"] = state["snapshots"] or [_snapshot(_in_project(state["delivered"]), {})]
    return state if state["snapshots"] else None


def _entries(files: dict[str, Any]) -> Manifest:
    for entry in (entry for entry in files.values() if "sha256" in entry):
        entry["hash"] = entry.pop("sha256")
    return files


def _snapshot(files: Manifest, note: SaveNote) -> Snapshot:
    files = {
        name: entry | {"replaces": UNKNOWN} if area_of(name) == WORK else entry
        for name, entry in files.items()
    }
    saved = [name for name in files if area_of(name) == CHECKPOINT]
    return Snapshot(files=files, saved=saved, save=note | {"is_checkpoint": bool(saved)})


def _in_project(delivered: Manifest) -> Manifest:
    """A result didn't say where its files were written. Most programs write in their own folder."""
    return {
        name if area_of(name) in (LOG, REWOUND_LOG, *ASIDE) else f"{WORK}/{CODE}/{name}": entry
        for name, entry in delivered.items()
    }
