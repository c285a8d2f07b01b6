"""A trial's newest saves in the store, each with the outputs that go with it.

Content goes up first and the manifest last, in one write. Until that write, a restore finds the
earlier generations untouched.
"""

import json
from typing import NamedTuple

from cuda_farm.core.layout import CHECKPOINT, CHECKPOINTS_KEY, FORMAT, OUTPUTS_KEY, area_of
from cuda_farm.core.records import Manifest, SaveNote, StoredCheckpoint, StoredPattern
from cuda_farm.store.store import Store
from cuda_farm.worker.checkpoints.save_detection import state_of

GENERATIONS = 2


class Generation(NamedTuple):
    files: Manifest
    note: SaveNote


def read_generations(store: Store, key: str) -> tuple[list[Generation], StoredPattern | None]:
    document: StoredCheckpoint = json.loads(store.read(key) or '{"generations": []}')
    manifests = document["generations"]
    notes = document.get("saves") or [SaveNote() for _ in manifests]
    return list(map(Generation, manifests, notes)), document.get("pattern")


class Generations:
    def __init__(self, store: Store, trial_key: str) -> None:
        self._store = store
        self.key = f"{CHECKPOINTS_KEY}/{trial_key}"
        # A trial with no checkpoint starts clean, so its files are stored apart, for `get`.
        self.outputs_key = f"{OUTPUTS_KEY}/{trial_key}"
        self.stored: list[Generation] = []  # the newest first
        self.outputs: Manifest | None = None

    def holds(self, new: Generation) -> bool:
        return self.stored[:1] == [new] or (not self.stored and new.files == (self.outputs or {}))

    def write(self, new: Generation, pattern: StoredPattern) -> None:
        if CHECKPOINT not in map(area_of, new.files):
            self._write(self.outputs_key, StoredCheckpoint(format=FORMAT, generations=[new.files]))
            self.outputs = new.files
            if self.stored:  # it fell back to no checkpoint
                self._store.delete(self.key)
                self.stored = []
            return
        kept = [new, *self.stored[0 if self._is_another_save(new) else 1 :]][:GENERATIONS]
        manifests, notes = map(list, zip(*kept, strict=True))
        self._write(
            self.key,
            StoredCheckpoint(format=FORMAT, generations=manifests, saves=notes, pattern=pattern),
        )
        self.stored = kept
        self.forget_outputs()

    def forget_outputs(self) -> None:
        if self.outputs is not None:
            self._store.delete(self.outputs_key)
            self.outputs = None

    def manifests(self) -> list[Manifest]:
        return [*(generation.files for generation in self.stored), self.outputs or {}]

    def _is_another_save(self, new: Generation) -> bool:
        """Neither a growing log nor the next part of a first save may push out the old one."""
        if not self.stored:
            return True
        newest = self.stored[0]
        is_same_first = new.note.get("provisional") and newest.note.get("provisional")
        return not is_same_first and not _contents(new.files) <= _contents(newest.files)

    def _write(self, key: str, document: StoredCheckpoint) -> None:
        self._store.write(key, json.dumps(document).encode())


def _contents(manifest: Manifest) -> set[tuple[str, str]]:
    return {(name, e.get("sha256") or e["link"]) for name, e in state_of(manifest).items()}
