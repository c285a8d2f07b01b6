"""Keys and their contents, in a folder here or under a prefix in S3."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

PAGE = 1000


class Store(Protocol):
    """Every write is whole or absent. A listing covers one folder, and gives bare names."""

    address: str

    def read(self, key: str) -> bytes | None: ...
    def write(self, key: str, content: bytes) -> None: ...
    def create(self, key: str, content: bytes) -> bytes:
        """Writes only if the key is new. Returns what the key holds afterwards."""

    def names(self, folder: str, *, page_after: str | None = None) -> list[str]: ...
    def delete(self, key: str) -> None: ...
    def upload(self, key: str, path: Path) -> None: ...
    def download(self, key: str, path: Path) -> bool:
        """False if there is no such key."""


def open_store(address: str) -> Store:
    if address.startswith("s3://"):
        from cuda_farm.store.s3_store import S3Store  # boto3 is slow to import

        return S3Store(address)
    return FolderStore(Path(address))


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self._folder, self.address = folder, str(folder)

    def read(self, key: str) -> bytes | None:
        try:
            return (self._folder / key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        with self._draft(key) as draft:
            draft.write_bytes(content)
            draft.replace(self._folder / key)

    def create(self, key: str, content: bytes) -> bytes:
        # The tasks of a local run follow one another, so there is no race to guard against.
        if (found := self.read(key)) is None:
            self.write(key, content)
        return content if found is None else found

    def names(self, folder: str, *, page_after: str | None = None) -> list[str]:
        found = sorted(path.name for path in (self._folder / folder).glob("[!.]*"))
        return found if page_after is None else [n for n in found if n > page_after][:PAGE]

    def delete(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)

    def upload(self, key: str, path: Path) -> None:
        with self._draft(key) as draft:
            shutil.copyfile(path, draft)
            draft.replace(self._folder / key)

    def download(self, key: str, path: Path) -> bool:
        if found := (self._folder / key).exists():
            shutil.copyfile(self._folder / key, path)
        return found

    @contextmanager
    def _draft(self, key: str) -> Iterator[Path]:
        draft = (self._folder / key).with_name(f".{uuid.uuid4().hex}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
