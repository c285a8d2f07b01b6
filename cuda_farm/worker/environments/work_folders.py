"""Working folders: copies of the user's code, which trials take in turn."""

import itertools
import os
import shutil
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.code_files import CLUTTER, copy_code, copy_file
from cuda_farm.core.file_kinds import is_watched
from cuda_farm.core.files import Version
from cuda_farm.core.hashes import hash_of
from cuda_farm.core.layout import ABOVE, AROUND, CODE, FURTHER_UP, LEVELS_ABOVE, OUTSIDE, WORK
from cuda_farm.core.work_names import IN_CWD, PARENT, PROJECT, UP, path_of
from cuda_farm.worker.environments.changes import ChangeTracker

MAX_COMPARED_BYTES = 2**24


class WorkFolder:
    """The copy lies several levels down, so that what a program writes to `../..` is its own too.

    A file's name is `work/` and its path from the working folder's parent, with the working folder
    called `code`. So it doesn't depend on how much of the project travelled.
    """

    def __init__(self, source: Path | None, path: Path, *, work_dir: str = "") -> None:
        self._source, self.path, self.code = source, path, path / PROJECT
        self.cwd = self.code / work_dir
        self.cwd.mkdir(parents=True, exist_ok=True)
        for folder in (self.code, *self.code.parents[:LEVELS_ABOVE]):
            folder.chmod(0o755)  # as `reset` leaves them
        if source and source.exists():  # an empty one doesn't reach a worker
            copy_code(source, self.code, is_chosen=bool(work_dir))
        if (self.code / OUTSIDE).exists():
            (self.code / OUTSIDE).rename(path / OUTSIDE)
        if (self.code / AROUND).exists():
            shutil.copytree(self.code / AROUND, path, copy_function=os.replace, dirs_exist_ok=True)
            shutil.rmtree(self.code / AROUND)
        self._cwd = f"{self.cwd.relative_to(path)}/"
        self._above = self._cwd[: self._cwd.rfind("/", 0, -1) + 1]
        self._hashes: dict[Path, str] = {}
        self.tracker = ChangeTracker(path, self._prefix_of, is_watched=is_watched, always=self._cwd)
        self.accept_changes()

    def accept_changes(self) -> None:
        self.tracker.accept()
        self._names: set[str] = set()

    @staticmethod
    def is_outside(place: str) -> bool:
        return place.startswith(f"{OUTSIDE}/")

    def place_of(self, place: str) -> Path:
        """`place` is a path in the code as it was sent."""
        return (self.path if self.is_outside(place) else self.code) / place

    def place_for_copies(self, path: Path) -> Path:
        """Of what was written in a folder that is used in place."""
        return self.path / OUTSIDE / "in-place" / path.name

    def link(self, targets: Mapping[str, str]) -> None:
        """Puts links in the code, which are no change of a trial's."""
        if targets:
            links = {PROJECT + place for place in targets}
            self.tracker.is_left_out = lambda path, _: path in links
        for place, target in targets.items():
            if not os.path.lexists(self.code / place):
                (self.code / place).parent.mkdir(parents=True, exist_ok=True)
                (self.code / place).symlink_to(target)

    def copy_of(self, path: Path) -> Path:
        """The path itself, if it isn't part of the code."""
        if self._source and path.is_relative_to(self._source):
            return self.code / path.relative_to(self._source)
        return path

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

    def uploaded_among(self, names: Collection[str]) -> dict[str, Path]:
        """The user's own files and folders of those names, as they came with this job."""
        if not (self._source and any(name.startswith(WORK) for name in names)):
            return {}
        self._names = self._names or self.tracker.original_names()
        relative = {name: self.relative(name) for name in self._names.intersection(names)}
        paths = {name: self._source / _in_source(path) for name, path in relative.items()}
        return {
            name: path for name, path in paths.items() if path.exists()
        }  # or an install made it

    def hash_of(self, uploaded: Path) -> str:
        """Empty for a folder."""
        if uploaded not in self._hashes:
            self._hashes[uploaded] = hash_of(uploaded) if uploaded.is_file() else ""
        return self._hashes[uploaded]

    def relative(self, name: str) -> str:
        """Its path under `path`."""
        return path_of(name, self._cwd)

    def reset(self) -> None:
        """Undoes a trial's work, at the cost of what it touched rather than of another copy."""
        self.path.chmod(0o755)
        for parent, folders, _ in os.walk(self.path):  # a copy of read-only data is read-only too
            for path in (Path(parent, name) for name in folders):
                if not path.is_symlink():
                    path.chmod(0o755)
        changes = self.tracker.changed_paths()
        for relative in (*changes.files, *changes.loose_links):
            (self.path / relative).unlink()
        for relative in itertools.filterfalse(self.tracker.was_folder, changes.folders):
            shutil.rmtree(self.path / relative, ignore_errors=True)
        for relative in sorted({*changes.files, *changes.loose_links, *changes.deleted}):
            if self.tracker.was_folder(relative):
                (self.path / relative).mkdir()
            else:
                self.put_back(relative)

    def put_back(self, relative: str) -> None:
        """Copies a file of the code again, if there is one at that path."""
        if self._source and self.tracker.was_there(relative):
            with suppress(FileNotFoundError):  # an install made it
                source = self._source / _in_source(relative)
                copy_file(str(source), str(self.path / relative))
                self.tracker.accept_file(relative)

    def _version_at_start(self, path: Path) -> Version | None:
        return self.tracker.was_there(path.relative_to(self.path).as_posix())

    def _prefix_of(self, folder: str) -> str | None:
        if not CLUTTER.isdisjoint(folder.split("/")):
            return None
        if folder.startswith(self._cwd):
            return IN_CWD + folder.removeprefix(self._cwd)
        rest = folder.removeprefix(self._above)
        if folder.startswith(self._above) and not rest.startswith(f"{CODE}/"):
            return f"{WORK}/{rest}"
        if folder.startswith(PARENT):
            return f"{WORK}/{FURTHER_UP}/{folder.removeprefix(PARENT)}"
        depth = next(n for n in itertools.count() if not folder.startswith(UP * (n + 1)))
        return f"{WORK}/{ABOVE}{LEVELS_ABOVE - depth}/{folder.removeprefix(UP * depth)}"


def _in_source(relative: str) -> str:
    is_around = not relative.startswith((PROJECT, f"{OUTSIDE}/"))
    return f"{AROUND}/{relative}" if is_around else relative.removeprefix(PROJECT)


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
