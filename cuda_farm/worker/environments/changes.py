"""Tracks what a program has changed in a folder, at little cost however large the folder is.

A whole scan finds every change. In between, a quick look covers only the folders where files of
interest have been seen, so its cost doesn't grow with the untouched ones.
"""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from cuda_farm.core.files import Version, inner_target

Value = TypeVar("Value")

# A whole scan is repeated once this many times its own cost has passed, and no sooner than this.
SCAN_REST, MIN_SCAN_SECONDS = 200, 0.5
# A folder that changed this shortly before it was listed may change again with the same time.
CLOCK_TICK_NS = 50_000_000


@dataclass
class Changes:
    """By name. Links that stay inside the folder are among `files`."""

    files: dict[str, Version] = field(default_factory=dict)
    folders: dict[str, Version] = field(
        default_factory=dict
    )  # the new ones, and those with a new mode
    loose_links: dict[str, str] = field(default_factory=dict)  # the other links' targets
    deleted: set[str] = field(default_factory=set)

    def add(self, other: "Changes") -> None:
        self.files |= other.files
        self.folders |= other.folders
        self.loose_links |= other.loose_links
        self.deleted |= other.deleted

    def without(self, start: str) -> "Changes":
        """Less that file or folder."""

        def rest(entries: dict[str, Value]) -> dict[str, Value]:
            return {n: v for n, v in entries.items() if not f"{n}/".startswith(f"{start}/")}

        return Changes(rest(self.files), rest(self.folders), rest(self.loose_links), self.deleted)


@dataclass
class _Folder:
    version: Version
    listed_at_ns: int
    prefix: str | None
    changed: dict[str, Version] = field(default_factory=dict)  # by bare name, as are the others
    watched: dict[str, str] = field(default_factory=dict)  # some of those, with their whole names
    loose_links: dict[str, str] = field(default_factory=dict)
    subfolders: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)


class ChangeTracker:
    """`prefix_of` takes a folder's path under `root`, which ends with a slash or is empty.

    It returns what the names of the files there start with, or None if they are of no interest.
    Every quick look covers the folder `always`. `is_left_out` takes a path and whether it is a
    folder's, and what it leaves out is never examined.
    """

    def __init__(
        self,
        root: Path,
        prefix_of: Callable[[str], str | None],
        *,
        is_watched: Callable[[str], bool],
        always: str = "",
        is_left_out: Callable[[str, bool], bool] | None = None,
    ) -> None:
        self._root, self._prefix_of, self._is_watched = root, prefix_of, is_watched
        self._always, self.is_left_out, self._lock = always, is_left_out, threading.Lock()
        # These are by the folder's path.
        self._original: dict[str, dict[str, Version]] = {}
        self._original_modes: dict[str, int] = {}
        self._folders: dict[str, _Folder] = {}
        self._active: set[str] = set()  # those that a quick look covers
        self._scan_at = 0.0

    def accept(self) -> None:
        """What the folder holds now is no change."""
        with self._lock:
            self._original, is_watched, self._is_watched = {}, self._is_watched, lambda _: False
            self._scan()
            self._is_watched = is_watched
            self._original = {path: each.changed for path, each in self._folders.items()}
            self._original_modes = {path: each.version.mode for path, each in self._folders.items()}
            for folder in self._folders.values():
                folder.changed, folder.watched, folder.loose_links = {}, {}, {}
            self._active = set()

    def was_there(self, path: str) -> Version | None:
        """The version of a file when the folder was accepted."""
        folder, name = _split(path)
        return self._original.get(folder, {}).get(name)

    def was_folder(self, path: str) -> bool:
        return f"{path}/" in self._original

    def accept_file(self, path: str) -> None:
        folder, name = _split(path)
        self._original[folder][name] = Version.of((self._root / path).stat())

    def changed_paths(self) -> Changes:
        """After a whole scan, by their paths under the root, and with none left out."""
        with self._lock:
            self._scan()
            return self._collected(lambda path: path)

    def changes(self, *, is_quick: bool = False) -> Changes:
        """A quick look also covers the folders with results, which a log may list."""
        with self._lock:
            written_in = [path for path, folder in self._folders.items() if folder.changed]
            self._refresh((), written_in) if is_quick else self._scan()
            return self._collected(self._prefix_of)

    def watched(self, open_paths: Iterable[Path] = ()) -> dict[str, Version]:
        """A quick look at the changed files of interest. It also covers those in `open_paths`."""
        with self._lock:
            self._refresh(open_paths)
            folders = (self._folders[path] for path in self._active)
            return {name: f.changed[bare] for f in folders for bare, name in f.watched.items()}

    def original_names(self) -> set[str]:
        """Of the files and folders that were there when the folder was accepted."""
        return self._names_in(self._original, self._prefix_of)

    def _collected(self, prefix_of: Callable[[str], str | None]) -> Changes:
        gone = self._original.keys() - self._folders.keys()
        found = Changes(deleted=self._names_in(gone, prefix_of))
        for path, folder in self._folders.items():
            if (prefix := prefix_of(path)) is None:
                continue
            if path and folder.version.mode != self._original_modes.get(path):
                found.folders[prefix[:-1]] = folder.version
            found.files |= {prefix + bare: version for bare, version in folder.changed.items()}
            found.loose_links |= {prefix + bare: to for bare, to in folder.loose_links.items()}
            found.deleted |= {prefix + bare for bare in folder.deleted}
        return found

    def _names_in(self, folders: Iterable[str], prefix_of: Callable[[str], str | None]) -> set[str]:
        prefixes = {path: prefix for path in folders if path and (prefix := prefix_of(path))}
        files = {start + bare for path, start in prefixes.items() for bare in self._original[path]}
        return files | {prefix[:-1] for prefix in prefixes.values()}

    def _scan(self) -> None:
        started = time.thread_time()
        self._folders, self._active = {}, set()
        self._walk("")
        rest = max(MIN_SCAN_SECONDS, SCAN_REST * (time.thread_time() - started))
        self._scan_at = time.monotonic() + rest

    def _refresh(self, open_paths: Iterable[Path], also: Iterable[str] = ()) -> None:
        if time.monotonic() >= self._scan_at:
            self._scan()
            return
        written = {
            _split(each.relative_to(self._root).as_posix())
            for each in open_paths
            if each.is_relative_to(self._root)
        }
        paths = {self._always, *self._active, *also, *(path for path, _ in written)}
        # From the top down, since a new folder is found by listing its parent.
        paths |= {""} | {path[: at + 1] for path in paths for at, c in enumerate(path) if c == "/"}
        for path in sorted(paths):
            if folder := self._folders.get(path):
                self._look_again(path, folder, {bare for at, bare in written if at == path})

    def _look_again(self, path: str, folder: _Folder, written: set[str]) -> None:
        if is_left_out := self.is_left_out:
            written = {bare for bare in written if not is_left_out(path + bare, False)}
        wanted = folder.watched.keys() | written
        with suppress(OSError):
            changed_at = os.lstat(f"{self._root}/{path}").st_mtime_ns
            is_same = changed_at == folder.version.mtime_ns < folder.listed_at_ns - CLOCK_TICK_NS
            if is_same:
                for bare in wanted:
                    self._note(path, folder, bare, os.lstat(f"{self._root}/{path}{bare}"))
                return
        now = self._list(path, earlier=folder, wanted=wanted)
        gone = tuple(f"{path}{bare}/" for bare in folder.subfolders - now)
        for each in [each for each in self._folders if each.startswith(gone)] if gone else ():
            del self._folders[each]
            self._active.discard(each)
        for bare in now - folder.subfolders:
            self._walk(f"{path}{bare}/")

    def _walk(self, top: str) -> None:
        waiting = [top]
        while waiting:
            path = waiting.pop()
            waiting += [f"{path}{bare}/" for bare in self._list(path)]

    def _list(
        self, path: str, earlier: _Folder | None = None, wanted: Iterable[str] = ()
    ) -> set[str]:
        """Returns its subfolders. With `earlier`, it examines only what is new or `wanted`."""
        self._folders.pop(path, None)
        self._active.discard(path)
        try:
            handle = os.open(f"{self._root}/{path}", os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # as the program left it
            return set()
        try:
            folder = _Folder(Version.of(os.fstat(handle)), time.time_ns(), self._prefix_of(path))
            items = {item.name: item for item in os.scandir(handle)}
            if is_left_out := self.is_left_out:
                items = {n: e for n, e in items.items() if not is_left_out(path + n, e.is_dir())}
            original, wanted = self._original.get(path, {}), set(wanted)
            for bare, item in items.items():
                if item.is_dir(follow_symlinks=False):
                    folder.subfolders.add(bare)
                    continue
                known = earlier and (earlier.changed.get(bare) or original.get(bare))
                if known and known.inode == item.inode() and bare not in wanted:
                    if known is not original.get(bare):
                        folder.changed[bare] = known
                    continue
                with suppress(FileNotFoundError):
                    self._note(path, folder, bare, item.stat(follow_symlinks=False))
        finally:
            os.close(handle)
        folder.deleted = original.keys() - (items.keys() - folder.subfolders)
        folder.subfolders.discard("__pycache__")
        self._folders[path] = folder
        if path not in self._original and not folder.changed:
            self._active.add(path)  # it may have been made for a save
        return folder.subfolders

    def _note(self, path: str, folder: _Folder, bare: str, status: os.stat_result) -> None:
        version, original = None, self._original.get(path, {}).get(bare)
        if stat.S_ISREG(status.st_mode):
            # As a plain tuple, since most files are untouched and making a Version takes longer.
            fields = status.st_size, status.st_mtime_ns, status.st_ino, "", status.st_mode & 0o777
            if fields == original and bare not in folder.changed:
                return
            version = Version(*fields)
        elif stat.S_ISLNK(status.st_mode):
            link = self._root / path / bare
            if target := inner_target(link, self._root):
                version = Version(0, 0, 0, link=target)
            else:
                folder.loose_links[bare] = str(link.readlink())
        if not version or version == original:
            folder.changed.pop(bare, None)
            folder.watched.pop(bare, None)
            return
        folder.changed[bare] = version
        if folder.prefix and bare not in folder.watched and self._is_watched(folder.prefix + bare):
            folder.watched[bare] = folder.prefix + bare
            self._active.add(path)


def _split(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    return folder + slash, name
