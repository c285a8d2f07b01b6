"""Working folders: copies of the user's code, which trials take in turn."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.code_files import copy_code, copy_file, is_clutter
from cuda_farm.core.files import Version, place, scan
from cuda_farm.core.layout import CODE, FURTHER_UP

MAX_COMPARED_BYTES = 2**24


class WorkFolder:
    """The copy lies one level down, so that what a program writes to `..` is its own too.

    A file's name is its path from the working folder's parent, with the working folder called
    `code`. So it doesn't depend on how much of the project travelled.
    """

    def __init__(self, source: Path | None, path: Path, *, work_dir: str = "") -> None:
        self._source, self.path, self.code = source, path, path / CODE
        self.cwd = self.code / work_dir
        self.cwd.mkdir(parents=True, exist_ok=True)
        if source and source.exists():  # an empty one doesn't reach a worker
            copy_code(source, self.code, is_chosen=bool(work_dir))
        self.accept_changes()

    def accept_changes(self) -> None:
        self._folders = set(_unlocked_folders(self.path))
        self._original = scan(self.path)

    def copy_of(self, path: Path) -> Path:
        """The path itself, if it isn't part of the code."""
        if self._source and path.is_relative_to(self._source):
            return self.code / path.relative_to(self._source)
        return path

    def changes(self) -> dict[str, Version]:
        files = scan(self.path, skip=lambda name: is_clutter(Path(name)))
        return {
            self._name_of(path): v for path, v in files.items() if self._original.get(path) != v
        }

    def came_with_code(self, path: Path) -> bool:
        return path.is_relative_to(self.path) and self._version_at_start(path) == Version.of(
            path.stat()
        )

    def uploaded_bytes(self, path: Path) -> int:
        """The length of a file that came with the code, if the program has only added to it."""
        if not (self._source and path.is_relative_to(self.code) and self._version_at_start(path)):
            return 0
        with suppress(OSError), path.open("rb") as file:
            source = self._source / path.relative_to(self.code)
            old = source.read_bytes() if source.stat().st_size < MAX_COMPARED_BYTES else b""
            return len(old) if file.read(len(old)) == old and file.read(1) else 0
        return 0

    def _version_at_start(self, path: Path) -> Version | None:
        return self._original.get(path.relative_to(self.path).as_posix())

    def locate(self, name: str) -> Path:
        first, _, rest = name.partition("/")
        start = {CODE: self.cwd, FURTHER_UP: self.path}.get(first)
        return start / rest if start else self.cwd.parent / name

    def _name_of(self, relative: str) -> str:
        path, above = self.path / relative, self.cwd.parent
        if path.is_relative_to(self.cwd):
            return f"{CODE}/{path.relative_to(self.cwd)}"
        if path.is_relative_to(above) and not path.is_relative_to(above / CODE):
            return str(path.relative_to(above))
        return f"{FURTHER_UP}/{relative}"

    def reset(self, *, keeping_changes_in: Path | None = None) -> None:
        """Undoes a trial's work, at the cost of what it touched rather than of another copy."""
        folders = list(_unlocked_folders(self.path))
        if keeping_changes_in:
            for name, version in self.changes().items():
                place(self.locate(name), version, keeping_changes_in / name)
        for folder in filter(self._folders.__contains__, folders):
            for path in folder.iterdir():
                if path.is_symlink() or not path.is_dir():
                    name = path.relative_to(self.path).as_posix()
                    if self._original.get(name) != Version.of(path.lstat()):
                        path.unlink()
                elif path not in self._folders and path.name != "__pycache__":
                    shutil.rmtree(path)
        for folder in sorted(self._folders):
            folder.mkdir(exist_ok=True)
        for name in self._original:
            if self._source and not (path := self.path / name).exists():
                with suppress(FileNotFoundError):  # an install made it
                    copy_file(str(self._source / path.relative_to(self.code)), str(path))
                    self._original[name] = Version.of(path.stat())


class WorkFolders:
    def __init__(self, source: Path | None, scratch: Path, *, work_dir: str = "") -> None:
        self._source, self._scratch, self._work_dir = source, scratch, work_dir
        self._idle: list[WorkFolder] = []
        self._made = 0
        self._lock = threading.Lock()

    def take(self) -> WorkFolder:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            self._made += 1
            path = self._scratch / f"work-{self._made}"
        return WorkFolder(self._source, path, work_dir=self._work_dir)

    def give_back(self, folder: WorkFolder) -> None:
        self._idle.append(folder)


def _unlocked_folders(root: Path) -> Iterator[Path]:
    """A copy of read-only data is read-only itself. Links aren't followed."""
    root.chmod(0o755)
    yield root
    for path in root.iterdir():
        if path.is_dir() and not path.is_symlink():
            yield from _unlocked_folders(path)
