"""Working folders: copies of the user's code, which trials take in turn."""

import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from cuda_farm.worker.files import Version, place, scan
from cuda_farm.worker.layout import EMPTY_FOLDER_MARK, holds_run

CODE = "code"
_CLUTTER = (".git", ".hg", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__")


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def is_clutter(path: Path) -> bool:
    return path.name in _CLUTTER


class WorkFolder:
    """The copy lies one level down, so that what a program writes to `..` is its own too."""

    def __init__(self, source: Path | None, path: Path) -> None:
        self._source, self.path, self.cwd = source, path, path / CODE
        self.cwd.mkdir(parents=True, exist_ok=True)
        if source and source.exists():  # an empty one doesn't reach a worker
            shutil.copytree(
                source,
                self.cwd,
                ignore=_left_out,
                copy_function=_copy,
                ignore_dangling_symlinks=True,
                dirs_exist_ok=True,
            )
        self._folders = set(_unlocked_folders(path))
        self._original = scan(path)

    def changes(self) -> dict[str, Version]:
        files = scan(self.path, skip=lambda name: is_clutter(Path(name)))
        return {name: v for name, v in files.items() if self._original.get(name) != v}

    def reset(self, *, keeping_changes_in: Path | None = None) -> None:
        """Undoes a trial's work, at the cost of what it touched rather than of another copy."""
        folders = list(_unlocked_folders(self.path))
        if keeping_changes_in:
            for name, version in self.changes().items():
                place(self.path / name, version, keeping_changes_in / name)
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
                _copy(str(self._source / path.relative_to(self.cwd)), str(path))
                self._original[name] = Version.of(path.stat())


class WorkFolders:
    def __init__(self, source: Path | None, scratch: Path) -> None:
        self._source, self._scratch = source, scratch
        self._idle: list[WorkFolder] = []
        self._made = 0
        self._lock = threading.Lock()

    def take(self) -> WorkFolder:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            self._made += 1
            path = self._scratch / f"work-{self._made}"
        return WorkFolder(self._source, path)

    def give_back(self, folder: WorkFolder) -> None:
        self._idle.append(folder)


def _unlocked_folders(root: Path) -> Iterator[Path]:
    """A copy of read-only data is read-only itself. Links aren't followed."""
    root.chmod(0o755)
    yield root
    for path in root.iterdir():
        if path.is_dir() and not path.is_symlink():
            yield from _unlocked_folders(path)


def _left_out(parent: str, names: list[str]) -> list[str]:
    paths = [Path(parent, name) for name in names]
    return [
        path.name
        for path in paths
        if path.name == EMPTY_FOLDER_MARK
        or is_clutter(path)
        or (path.is_dir() and (is_environment(path) or holds_run(path)))
    ]


def _copy(source: str, destination: str) -> None:
    """Job attachments drop the execute bit, so it is put back on whatever can be executed."""
    shutil.copyfile(source, destination)
    status = Path(source).stat()
    with Path(destination).open("rb") as file:
        is_program = file.read(4).startswith((b"#!", b"\x7fELF"))
    Path(destination).chmod(0o755 if is_program else 0o644)
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))
