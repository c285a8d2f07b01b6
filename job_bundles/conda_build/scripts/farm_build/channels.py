"""A conda channel to publish to: what any does, and one in a folder."""

import asyncio
import fcntl
import json
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import rattler
from rattler.index import index_fs

from cuda_farm.core.errors import FarmError

INDEX = "repodata.json"


class Taken(Exception):
    """The channel has a file of this name."""


class Channel(ABC):
    url: str

    def __str__(self) -> str:
        return self.url

    @abstractmethod
    def prepare(self) -> None:
        """Makes a new channel valid, and finds out before a build whether it may be written."""

    def records(self) -> dict[str, Any]:
        """By file name, of the platforms that can be built here."""
        found: dict[str, Any] = {}
        for subdir in ("noarch", str(rattler.Subdir.current())):
            index = json.loads(self._read(f"{subdir}/{INDEX}") or "{}")
            found |= index.get("packages", {}) | index.get("packages.conda", {})
        return found

    def publish(self, packages: list[Path]) -> None:
        """All of them or none, and never over another file."""
        added, subdirs = [], sorted({package.parent.name for package in packages})
        try:
            for package in packages:
                name = f"{package.parent.name}/{package.name}"
                self._add(package, name)
                added.append(name)
            self.update_indexes(subdirs)
        except BaseException:
            for name in added:
                self._remove(name)
            # After a clash too: the other build may have ended before it indexed its file.
            with suppress(FarmError):
                self.update_indexes(subdirs)
            raise

    def update_indexes(self, subdirs: list[str]) -> None:
        for subdir in subdirs:
            try:
                self._index(rattler.Subdir(subdir))
            except Exception as error:  # rattler's share no base class
                raise FarmError(
                    f"Nothing was published, as {self}/{subdir} can't be indexed. If it holds a "
                    f"damaged package, remove that. {error}"
                ) from None

    @abstractmethod
    def _read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def _add(self, package: Path, name: str) -> None: ...

    @abstractmethod
    def _remove(self, name: str) -> None: ...

    @abstractmethod
    def _index(self, subdir: rattler.Subdir) -> None: ...


class FolderChannel(Channel):
    def __init__(self, folder: Path) -> None:
        self._folder, self.url = folder, folder.as_uri()

    def __str__(self) -> str:
        return str(self._folder)

    def prepare(self) -> None:
        (self._folder / "noarch").mkdir(parents=True, exist_ok=True)
        self.update_indexes(["noarch"])

    def _read(self, name: str) -> bytes | None:
        return (self._folder / name).read_bytes() if (self._folder / name).exists() else None

    def _add(self, package: Path, name: str) -> None:
        path = self._folder / name
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._folder) as staging:
            try:
                path.hardlink_to(shutil.copy(package, staging))
            except FileExistsError:
                raise Taken(name) from None

    def _remove(self, name: str) -> None:
        (self._folder / name).unlink()

    def _index(self, subdir: rattler.Subdir) -> None:
        lock = os.open(self._folder, os.O_RDONLY)  # a folder has no conditional writes
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            asyncio.run(index_fs(self._folder, subdir))
        finally:
            os.close(lock)
