"""Working folders: copies of the user's code, which trials take in turn."""

import os
import shutil
import threading
from pathlib import Path

from cuda_farm.worker.files import Version, place, scan
from cuda_farm.worker.layout import EMPTY_FOLDER_MARK, holds_run

_CLUTTER = (".git", ".hg", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__")


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def is_clutter(path: Path) -> bool:
    return path.name in _CLUTTER


class WorkFolder:
    def __init__(self, source: Path | None, path: Path) -> None:
        self._source, self.path = source, path
        path.mkdir(parents=True, exist_ok=True)
        if source and source.exists():  # an empty one doesn't reach a worker
            shutil.copytree(
                source,
                path,
                ignore=_left_out,
                copy_function=_copy,
                ignore_dangling_symlinks=True,
                dirs_exist_ok=True,
            )
        self._original = scan(path)
        self._entries = set(path.rglob("*"))

    def changes(self) -> dict[str, Version]:
        files = scan(self.path, skip=lambda name: is_clutter(Path(name)))
        return {name: v for name, v in files.items() if self._original.get(name) != v}

    def reset(self, *, keeping_changes_in: Path | None = None) -> None:
        """Undoes a trial's work, at the cost of what it touched rather than of another copy."""
        for name, version in self.changes().items():
            if keeping_changes_in:
                place(self.path / name, version, keeping_changes_in / name)
            (self.path / name).unlink()
        for path in sorted(set(self.path.rglob("*")) - self._entries):
            if path.is_symlink() or not path.is_dir():
                if path.parent.name != "__pycache__":
                    path.unlink(missing_ok=True)
            elif path.name != "__pycache__":  # the next trial needn't compile again
                shutil.rmtree(path, ignore_errors=True)
        for path in sorted(self._entries):
            name = path.relative_to(self.path).as_posix()
            if name not in self._original:
                path.mkdir(exist_ok=True)
            elif self._source and not path.exists():
                _copy(str(self._source / name), str(path))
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
            path = self._scratch / f"code-{self._made}"
        return WorkFolder(self._source, path)

    def give_back(self, folder: WorkFolder) -> None:
        self._idle.append(folder)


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
