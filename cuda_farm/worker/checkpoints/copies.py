"""Finds the content of a trial's files: in copies that wait for their upload, or in a store."""

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.files import Version
from cuda_farm.core.records import FileEntry, Manifest
from cuda_farm.store.blobs import Blobs
from cuda_farm.store.store import Store
from cuda_farm.worker.checkpoints.save_detection import is_log
from cuda_farm.worker.environments.trial_folders import TrialFolders


class Copies:
    """An upload may take longer than the program leaves a file alone."""

    def __init__(self, store: Store, folders: TrialFolders, blobs: Blobs) -> None:
        self._store, self._folders, self._blobs = store, folders, blobs
        self.earlier_store = store  # that of the run which this one was restored from
        self._taken: dict[str, tuple[Version, FileEntry]] = {}
        self._paths: dict[str, Path] = {}  # by the content's hash

    def take(self, name: str, version: Version) -> FileEntry | None:
        """None for a file that changes while it is read."""
        earlier, entry = self._taken.get(name, (None, FileEntry()))
        if earlier == version and (not self._blobs.lacks(entry) or entry["sha256"] in self._paths):
            return entry
        self._folders.staging.mkdir(exist_ok=True)
        copy = self._folders.staging / uuid.uuid4().hex
        try:
            with suppress(FileNotFoundError), self._folders.readable(name, version) as (path, here):
                entry = self._blobs.describe(path, here, copy_to=copy)
                if version.link or is_log(name) or Version.of(path.stat()) == here:
                    if copy.exists():
                        self._paths[entry["sha256"]] = copy.replace(copy.with_name(entry["sha256"]))
                    self._taken[name] = version, entry
                    return entry
            return None
        finally:
            copy.unlink(missing_ok=True)

    def take_in_place(self, name: str, version: Version) -> FileEntry:
        """Once the program has ended, nothing needs copying."""
        path = self._folders.locate(name)
        entry = self._blobs.describe(path, version)
        if "sha256" in entry:
            self._paths.setdefault(entry["sha256"], path)
        return entry

    def send(self, manifest: Manifest) -> None:
        lacking = {e["sha256"]: e for e in manifest.values() if self._blobs.lacks(e)}
        if inherited := {digest: e for digest, e in lacking.items() if digest not in self._paths}:
            self._blobs.fetch(inherited, self._folders.staging.joinpath, source=self.earlier_store)
            self._paths |= {digest: self._folders.staging / digest for digest in inherited}
        self._blobs.send((entry, self._paths[digest]) for digest, entry in lacking.items())

    def put_back(self, manifest: Manifest) -> None:
        """Writes those files into the trial's folders."""
        own: Manifest = {}
        inherited: Manifest = {}
        for name, entry in manifest.items():
            if copy := self._paths.get(entry.get("sha256", "")):
                path = self._folders.locate(name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                os.utime(shutil.copyfile(copy, path), ns=(entry["mtime_ns"], entry["mtime_ns"]))
            else:
                (inherited if self._blobs.lacks(entry) else own)[name] = entry
        self._blobs.fetch(inherited, self._folders.locate, source=self.earlier_store)
        self._blobs.fetch(own, self._folders.locate, source=self._store)

    def keep_only(self, entries: Iterable[FileEntry]) -> None:
        """Frees the disk of all but those of `entries` that the store lacks."""
        wanted = {entry["sha256"] for entry in entries if self._blobs.lacks(entry)}
        for digest in self._paths.keys() - wanted:
            if (path := self._paths.pop(digest)).parent == self._folders.staging:
                path.unlink(missing_ok=True)
