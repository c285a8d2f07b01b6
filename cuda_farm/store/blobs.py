"""A trial's files in the store, each kept once under the hash of its content."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TypeVar

from cuda_farm.core.errors import Unreachable
from cuda_farm.core.files import Version
from cuda_farm.core.records import FileEntry, Manifest
from cuda_farm.store.store import Store

Item = TypeVar("Item")

FILES_AT_ONCE = 4


class Damaged(Exception):
    """A manifest names content that the store has lost."""


def blob_key(trial_key: str, digest: str = "") -> str:
    """With no `digest`, that of the trial's folder."""
    return f"blobs/{trial_key}/{digest}".removesuffix("/")


class Blobs:
    def __init__(self, store: Store, trial_key: str) -> None:
        self._store, self._folder = store, blob_key(trial_key)
        self._stored: set[str] = set()
        self._damaged: set[str] = set()
        self._entries: dict[Version, FileEntry] = {}

    def describe(self, path: Path, version: Version, *, copy_to: Path | None = None) -> FileEntry:
        """With `copy_to`, content that must be sent is first copied there, out of harm's way."""
        if version.link:
            return {"link": version.link}
        known = self._entries.get(version)
        if known and not (copy_to and self.lacks(known)):
            return known
        source = Path(shutil.copyfile(path, copy_to)) if copy_to else path
        entry: FileEntry = {"sha256": sha256_of(source), "size": source.stat().st_size}
        entry["mtime_ns"] = version.mtime_ns  # programs find their newest checkpoint by it
        if Version.of(path.stat()) == version:
            self._entries[version] = entry
        return entry

    def lacks(self, entry: FileEntry) -> bool:
        return "sha256" in entry and entry["sha256"] not in self._stored

    def send(self, sources: Iterable[tuple[FileEntry, Path]]) -> None:
        def upload(item: tuple[str, Path]) -> None:
            self._store.upload(f"{self._folder}/{item[0]}", item[1])
            self._stored.add(item[0])

        wanted = {entry["sha256"]: path for entry, path in sources if self.lacks(entry)}
        _for_each(upload, list(wanted.items()))

    def fetch(self, manifest: Manifest, locate: Callable[[str], Path], *, source: Store) -> None:
        def download(name: str) -> None:
            entry, path = manifest[name], locate(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if "link" in entry:
                path.symlink_to(entry["link"])
                return
            found = source.download(f"{self._folder}/{entry['sha256']}", path)
            if not found or sha256_of(path) != entry["sha256"]:
                self._stored.discard(entry["sha256"])
                self._damaged.add(entry["sha256"])
                raise Damaged(f"{name} is {'corrupt' if found else 'missing'}")
            os.utime(path, ns=(entry["mtime_ns"], entry["mtime_ns"]))
            self._entries[Version.of(path.stat())] = entry
            if source is self._store:
                self._stored.add(entry["sha256"])

        if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in manifest):
            raise Damaged("a path leads out of its folder")
        _for_each(download, [name for name in manifest if "link" not in manifest[name]])
        _for_each(download, [name for name in manifest if "link" in manifest[name]])

    def adopt(self, manifests: list[Manifest]) -> None:
        """Takes over from an earlier attempt, which stored those and perhaps part of another."""
        self._stored |= set(self._store.names(self._folder))
        self._stored -= self._damaged
        self.keep_only(manifests)

    def keep_only(self, manifests: Iterable[Manifest], *, also_strays: bool = False) -> None:
        """Strays are what an interrupted upload left. Failing to delete only costs storage."""
        wanted = {entry.get("sha256") for manifest in manifests for entry in manifest.values()}
        unwanted = self._stored - wanted
        self._stored -= unwanted
        self._entries = {
            v: entry for v, entry in self._entries.items() if entry["sha256"] in wanted
        }
        with suppress(Unreachable):
            if also_strays:
                unwanted = {name for name in self._store.names(self._folder) if name not in wanted}
            _for_each(lambda name: self._store.delete(f"{self._folder}/{name}"), list(unwanted))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _for_each(action: Callable[[Item], object], items: list[Item]) -> None:
    if len(items) == 1:
        action(items[0])
    elif items:
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(action, items))  # the first failure cancels those that haven't started
