"""Keeps a trial's checkpoint in the store, with the outputs that go with it.

Content goes up first and the manifest last, in one write. Until that write, a restore finds the
earlier generations untouched.
"""

import json
import shutil
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from cuda_farm.worker.console import say
from cuda_farm.worker.files import Version, empty
from cuda_farm.worker.layout import CHECKPOINT, FORMAT
from cuda_farm.worker.running.processes import ProcessTree
from cuda_farm.worker.running.trial_folders import TrialFolders
from cuda_farm.worker.storage.blobs import Blobs, Damaged, Entry, Manifest
from cuda_farm.worker.storage.store import Store
from cuda_farm.worker.storage.wholeness import EmptiedFiles, OpenFiles, is_log, looks_cut_short

GENERATIONS = 2
ROUNDS, ROUND_PAUSE_SECONDS = 20, 0.013
FOLDER = "checkpoints"

Value = TypeVar("Value")


class Source(NamedTuple):
    version: Version
    entry: Entry
    path: Path  # where its content can be read


class Checkpoints:
    def __init__(self, store: Store, trial_key: str, folders: TrialFolders, blobs: Blobs) -> None:
        self._store, self._key = store, f"{FOLDER}/{trial_key}"
        self._folders, self._blobs = folders, blobs
        self._generations: list[Manifest] = []  # the newest first
        self._synced: dict[str, Version] = {}
        self._restored: dict[str, Version] = {}
        self._open_files = OpenFiles()
        self.emptied = EmptiedFiles()
        self._lock = threading.Lock()

    @property
    def exists(self) -> bool:
        return bool(self._generations)

    def restore(self, source: Store) -> bool:
        """Brings back the newest generation that is whole."""
        document = source.read(self._key)
        generations = json.loads(document)["generations"] if document else []
        for number, manifest in enumerate(generations):
            self._folders.clear()
            try:
                self._blobs.fetch(manifest, self._folders.locate, source=source)
            except Damaged as error:
                say(f"A stored checkpoint can't be used: {error}.")
                continue
            self._restored = self._folders.scan_checkpoint()
            if source is self._store:
                self._generations, self._synced = generations[number:], self._folders.scan()
                self._blobs.keep_only(self._generations, also_strays=True)
            return True
        self._folders.clear()
        return False

    def is_saving(self, being_written: set[Path]) -> bool:
        files = self._folders.scan_checkpoint()
        return self._open_files.is_saving(
            {name: v for name, v in files.items() if self._folders.locate(name) in being_written}
        )

    def sync_running(self, tree: ProcessTree) -> bool:
        """False if the program was in the middle of a save, so that nothing was stored.

        The files are copied aside first. An upload may take longer than the program leaves them.
        """
        with self._lock:
            if self._has_nothing_new(self._folders.scan()):
                return True
            empty(self._folders.staging)
            try:
                copies: dict[str, Source] = {}
                # Each round copies only what changed in the last, so a small restless file doesn't
                # keep a large one from ever being taken.
                return any(self._try_commit(tree, copies) for _ in range(ROUNDS))
            finally:
                shutil.rmtree(self._folders.staging, ignore_errors=True)

    def wait_for_sync(self) -> None:
        with self._lock:
            pass

    def sync_ended(self) -> None:
        with self._lock:
            files = self._folders.scan()
            if not self._has_nothing_new(files):
                paths = {name: self._folders.locate(name) for name in files}
                describe = self._blobs.describe
                self._commit(
                    files, {n: Source(files[n], describe(p, files[n]), p) for n, p in paths.items()}
                )

    def file_cut_short(self) -> str | None:
        """The name of one that a failed program seems to have left unfinished."""
        files = self._folders.scan_checkpoint()
        good = self._synced or self._restored
        changed = {name: v for name, v in files.items() if good.get(name) != v}
        newest = max(changed, key=lambda name: changed[name].mtime_ns, default="")
        kin = {name: version for name, version in files.items() if name != newest} | good
        return looks_cut_short(self._folders.root, changed, {n: v.size for n, v in kin.items()})

    def _has_nothing_new(self, files: dict[str, Version]) -> bool:
        # An emptied folder is a program making room for its next save.
        has_checkpoint = any(name.startswith(f"{CHECKPOINT}/") for name in files)
        lost_its_state = self.exists and _state_of(self._generations[0]) and not _state_of(files)
        return not has_checkpoint or bool(lost_its_state) or files == self._synced

    def _try_commit(self, tree: ProcessTree, copies: dict[str, Source]) -> bool:
        files, open_paths = self._folders.scan(), tree.files_being_written()
        # A program that has died holds nothing open, however far it had got.
        is_saving = self.is_saving(open_paths) or self.emptied.is_saving(files)
        if is_saving or not tree.is_intact() or self._has_nothing_new(files):
            time.sleep(ROUND_PAUSE_SECONDS)
            return False
        held = {n for n in files if self._folders.locate(n) in open_paths and not is_log(n)}
        state = {name: v for name, v in _state_of(files).items() if name not in held}
        self._copy_aside(state, copies)
        now = _state_of(self._folders.scan_checkpoint())
        if {name: v for name, v in now.items() if name not in held} != state:
            return False
        self._copy_aside({n: v for n, v in files.items() if n not in held}, copies)
        self._commit(files, {n: c for n, c in copies.items() if files.get(n) == c.version})
        return True

    def _copy_aside(self, files: dict[str, Version], copies: dict[str, Source]) -> None:
        """Leaves out a file that changes while it is read."""
        for name, version in files.items():
            if name in copies and copies[name].version == version:
                continue
            if stale := copies.pop(name, None):
                stale.path.unlink(missing_ok=True)
            path, copy = self._folders.locate(name), self._folders.staging / uuid.uuid4().hex
            with suppress(FileNotFoundError):
                entry = self._blobs.describe(path, version, copy_to=copy)
                if version.link or is_log(name) or Version.of(path.stat()) == version:
                    copies[name] = Source(version, entry, copy)

    def _commit(self, files: dict[str, Version], sources: dict[str, Source]) -> None:
        newest = self._generations[0] if self.exists else {}
        # A file that couldn't be taken keeps its last good version.
        manifest = {name: newest[name] for name in files if name in newest}
        manifest |= {name: source.entry for name, source in sources.items()}
        # Only a new checkpoint makes a new generation: a growing log mustn't push out the old one.
        is_new = _contents(_state_of(manifest)) != _contents(_state_of(newest))
        generations = [manifest, *self._generations[0 if is_new else 1 :]][:GENERATIONS]
        self._blobs.send((source.entry, source.path) for source in sources.values())
        document = {"format": FORMAT, "generations": generations}
        self._store.write(self._key, json.dumps(document).encode())
        self._generations = generations
        self._synced = {name: files[name] for name in sources}
        self._blobs.keep_only(generations)


def _state_of(files: Mapping[str, Value]) -> dict[str, Value]:
    """The files that must be whole, and of one moment."""
    prefix = f"{CHECKPOINT}/"
    return {name: v for name, v in files.items() if name.startswith(prefix) and not is_log(name)}


def _contents(manifest: Manifest) -> dict[str, str]:
    return {name: entry.get("sha256") or entry["link"] for name, entry in manifest.items()}
