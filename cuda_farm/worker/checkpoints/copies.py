"""Copies of a trial's files that wait for their upload, which may outlast a file's version."""

import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.file_kinds import is_log
from cuda_farm.core.files import Version, place
from cuda_farm.core.hashes import hash_of
from cuda_farm.core.layout import HOOKS, area_of
from cuda_farm.store.objects import set_mode_and_time
from cuda_farm.store.snapshot import FileEntry, Manifest
from cuda_farm.store.trial_writer import TrialWriter
from cuda_farm.store.upload_meter import Abandoned
from cuda_farm.worker.environments.trial_folders import TrialFolders

# The copying of a larger file can be given up, so that it doesn't use up a notice.
MAX_UNBROKEN_COPY_BYTES = 2**28


class Copies:
    def __init__(self, folders: TrialFolders, writer: TrialWriter) -> None:
        self._folders, self._writer = folders, writer
        self._entries: dict[Version, FileEntry] = {}
        self.paths: dict[str, Path] = {}  # by the content's hash

    def take(self, name: str, version: Version) -> FileEntry | None:
        """None for a file that changes while it is read."""
        if known := self.known(version):
            return known
        self._folders.staging.mkdir(exist_ok=True)
        copy = self._folders.staging / uuid.uuid4().hex
        try:
            with suppress(FileNotFoundError), self._folders.readable(name, version) as (path, here):
                self._copy(name, path, copy)
                is_unchanged = Version.of(path.stat()) == here
                if is_unchanged or is_log(name):
                    entry = _entry_of(copy, version)
                    if not self._has(entry):
                        os.utime(copy, ns=(version.mtime_ns, version.mtime_ns))
                        self.paths[entry["hash"]] = copy.replace(copy.with_name(entry["hash"]))
                    self._entries |= {version: entry} if is_unchanged else {}
                    return entry
            return None
        finally:
            copy.unlink(missing_ok=True)

    def is_current(self, name: str, version: Version) -> bool:
        """Whether that version has been taken, and is still the one on disk."""
        with suppress(FileNotFoundError):
            return (
                bool(self.known(version))
                and Version.of(self._folders.locate(name).stat()) == version
            )
        return bool(self.known(version))  # it has gone since, or is on another node

    def take_in_place(self, name: str, version: Version) -> FileEntry:
        """Once the program has ended, nothing needs copying."""
        if known := self.known(version):
            return known
        entry = self._entries[version] = _entry_of(path := self._folders.locate(name), version)
        self.paths.setdefault(entry["hash"], path)
        return entry

    def note_restored(self, manifest: Manifest, on_disk: Mapping[str, Version]) -> None:
        """So that those files aren't read again."""
        self._entries |= {
            v: manifest[n] for n, v in on_disk.items() if n in manifest and not v.link
        }

    def put_back(self, manifest: Manifest) -> list[str]:
        """Writes those files into the trial's folders. Returns those that the user has edited."""
        stored: Manifest = {}
        for name, entry in manifest.items():
            if copy := self.paths.get(entry.get("hash", "")):
                path = self._folders.locate(name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                set_mode_and_time(shutil.copyfile(copy, path), entry)
            else:
                stored[name] = entry
        return self._writer.fetch(stored, self._folders.path_of)

    def keep_only(self, entries: Iterable[FileEntry]) -> None:
        """Frees the disk of all but those of `entries` that the store lacks."""
        if not self.paths:
            return
        wanted = {entry["hash"] for entry in entries if not self._writer.has(entry)}
        for digest in self.paths.keys() - wanted:
            if (path := self.paths.pop(digest)).parent == self._folders.staging:
                path.unlink(missing_ok=True)

    def forget_unavailable(self) -> None:
        self._entries = {v: entry for v, entry in self._entries.items() if self._has(entry)}

    def known(self, version: Version) -> FileEntry | None:
        """The entry of a file that needn't be read again."""
        if version.link:
            return {"link": version.link}
        known = self._entries.get(version)
        return known if known and self._has(known) else None

    def is_stored(self, version: Version) -> bool:
        known = self.known(version)
        return known is not None and self.has_sent(known)

    def has_sent(self, entry: FileEntry) -> bool:
        return self._writer.has(entry)

    def _copy(self, name: str, path: Path, copy: Path) -> None:
        if area_of(name) == HOOKS:  # whose files never change
            place(path, Version.of(path.stat()), copy)
        elif path.stat().st_size <= MAX_UNBROKEN_COPY_BYTES:
            shutil.copyfile(path, copy)
        else:
            with path.open("rb") as source, copy.open("wb") as target:
                while chunk := source.read(2**20):
                    if self._writer.meter.give_up.is_set():
                        raise Abandoned
                    target.write(chunk)

    def _has(self, entry: FileEntry) -> bool:
        return self._writer.has(entry) or entry["hash"] in self.paths


def _entry_of(content: Path, version: Version) -> FileEntry:
    size = content.stat().st_size
    return FileEntry(hash=hash_of(content), size=size, mtime_ns=version.mtime_ns, mode=version.mode)
