"""Where one trial's files lie while it runs, and where they end up."""

import itertools
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cuda_farm.core.file_kinds import is_watched
from cuda_farm.core.files import Version, empty, place, scan
from cuda_farm.core.layout import (
    ASIDE,
    CHECKPOINT,
    HOME,
    HOOKS,
    LOG,
    OUTPUT,
    REWOUND_LOG,
    TEMPORARY,
    WORK,
    area_of,
)
from cuda_farm.store.objects import set_mode_and_time
from cuda_farm.store.snapshot import Manifest, delivered_paths
from cuda_farm.worker.environments.changes import Changes, ChangeTracker
from cuda_farm.worker.environments.side_folders import Home, SideFolder, Temporary
from cuda_farm.worker.environments.work_folders import WorkFolder
from cuda_farm.worker.hooks.protocol import SAVES

_IN_WORK = f"{WORK}/"


class TrialFolders:
    """A file's name starts with its area, such as `checkpoint/` or `work/`, or is the log's."""

    def __init__(
        self, root: Path, *, temporary: Path | None = None, shared_home: Path | None = None
    ) -> None:
        """With `shared_home`, the trial has a `~` of its own that is laid over that one."""
        self.root = root
        self.temporary = Temporary(temporary) if temporary else None
        home = Home(root / HOME, shared=shared_home) if shared_home else None
        self.sides: list[SideFolder] = [side for side in (self.temporary, home) if side]
        self.checkpoint, self.output = root / CHECKPOINT, root / OUTPUT
        self.staging, self.log = root / "staging", root / LOG
        self.rewound_log, self.complete_mark = root / REWOUND_LOG, root / "complete"
        self.hooks, self.hook_saves = root / HOOKS, root / HOOKS / SAVES
        self.work: WorkFolder | None = None
        self.replaced_links: list[Path] = []  # by copies of what they led to
        # Once the trial has left its working folder: that folder, and what it had changed there.
        self._left: tuple[WorkFolder, Changes] | None = None
        self._own_trackers = [
            ChangeTracker(root / area, f"{area}/".__add__, is_watched=is_watched)
            # A run that moves from a worker to this computer brings the files of its `~`.
            for area in (CHECKPOINT, OUTPUT, *(() if home else [HOME]))
        ]

    @property
    def project(self) -> WorkFolder | None:
        """The working folder that it is in, or last was."""
        return self.work or (self._left[0] if self._left else None)

    def clear(self) -> None:
        """Everything but the log, which runs on through a trial's attempts."""
        for folder in (self.checkpoint, self.output):
            empty(folder)
        for area in (WORK, HOME, HOOKS, *ASIDE):
            shutil.rmtree(self.root / area, ignore_errors=True)
        for side in self.sides:
            side.clear()
        if self.work:
            self.work.reset()

    def delete(self) -> None:
        for folder in (self.root, *(side.path for side in self.sides)):
            shutil.rmtree(folder, ignore_errors=True)

    def leave_work_folder(self) -> None:
        """Takes what the program wrote there, so that another trial can move in."""
        assert self.work
        changes = self.work.tracker.changes()
        for name, version in changes.files.items():
            place(self.locate(name), version, self.root / name)
        self._left, self.work = (self.work, changes), None
        self._left[0].reset()

    def move_back_into_work_folder(self) -> None:
        assert self._left
        changes = self._left[1]
        with self.laying_out(structure_of(changes)):
            for name, version in changes.files.items():
                self.locate(name).unlink(missing_ok=True)
                place(self.root / name, version, self.locate(name))
        shutil.rmtree(self.root / WORK, ignore_errors=True)

    @contextmanager
    def laying_out(self, manifest: Manifest) -> Iterator[None]:
        """Makes its deletions and folders, for the body to write its files in."""
        for name in sorted(self.work.uploaded_among(manifest) if self.work else (), reverse=True):
            if not (path := self.locate(name)).is_dir():
                path.unlink(missing_ok=True)
            elif "folder" not in manifest[name]:
                with suppress(OSError):  # the user has put a new file there
                    path.rmdir()
        folders = sorted((name for name, e in manifest.items() if "folder" in e), reverse=True)
        for name in folders:
            self.locate(name).mkdir(parents=True, exist_ok=True)
        yield
        for name in folders:
            set_mode_and_time(self.path_of(name), manifest[name])
        for name in [name for name, entry in manifest.items() if "loose" in entry]:
            if not os.path.lexists(path := self.locate(name)):
                path.symlink_to(manifest[name]["link"])

    def path_of(self, name: str) -> str:
        if self.work and name.startswith(_IN_WORK):
            return f"{self.work.path}/{self.work.relative(name)}"
        if self.temporary and area_of(name) == TEMPORARY:
            return f"{self.temporary.path}{name.removeprefix(TEMPORARY)}"
        return f"{self.root}/{name}"

    def locate(self, name: str) -> Path:
        return Path(self.path_of(name))

    @contextmanager
    def readable(self, name: str, version: Version) -> Iterator[tuple[Path, Version]]:
        """A file on this host that has its content, and the version that that file must keep."""
        yield self.locate(name), version

    def is_output(self, path: Path) -> bool:
        folders = [self.output, self.root / HOME, *([self.work.path] if self.work else [])]
        return any(map(path.is_relative_to, folders))

    def remove(self, name: str) -> None:
        """With the new folders that it leaves empty, which a program would take for a save."""
        (path := self.locate(name)).unlink(missing_ok=True)
        work = self.work if area_of(name) == WORK else None
        if work:
            work.put_back(work.relative(name))
        top = work.path if work else self.locate(area_of(name))
        with suppress(OSError):  # at the first that isn't empty
            for folder in itertools.takewhile(top.__ne__, path.parents):
                if work and work.tracker.was_folder(str(folder.relative_to(top))):
                    return
                folder.rmdir()

    def watched(self, open_paths: Collection[Path] = ()) -> dict[str, Version]:
        """A quick look at its logs, and at the files that may belong to a save."""
        files = {n: v for n, v in self._left_changes.files.items() if is_watched(n)}
        for tracker in self._trackers:
            files |= tracker.watched(open_paths)
        return files

    def changes(self, *, is_quick: bool = False) -> Changes:
        """All that the trial has written. A quick look may lack some, in a large project."""
        found = Changes()
        found.add(self._left_changes)
        for path in filter(Path.exists, (self.log, self.rewound_log)):
            found.files[path.name] = Version.of(path.stat())
        for area in ASIDE:
            found.files |= {f"{area}/{name}": v for name, v in scan(self.root / area).items()}
        for tracker in self._trackers:
            found.add(tracker.changes(is_quick=is_quick))
        return found

    def hook_files(self) -> dict[str, Version]:
        """The saves of its framework hooks, which `changes` leaves out."""
        return {f"{HOOKS}/{SAVES}/{name}": v for name, v in scan(self.hook_saves).items()}

    def deliver(
        self,
        destination: Path,
        *,
        with_checkpoint: bool,
        make_room: Callable[[Path], None] = empty,
    ) -> dict[str, Path]:
        """OUTPUT_DIR and the working folder merge. Returns where each file went."""
        make_room(destination)
        files, placed = self.changes().files, {}
        for name, path in delivered_paths(files, with_checkpoint=with_checkpoint).items():
            placed[name] = _beside_the_users(destination, Path(path))
            place(self.locate(name), files[name], placed[name])
        return placed

    @property
    def _trackers(self) -> list[ChangeTracker | SideFolder]:
        return [*self._own_trackers, *self.sides, *([self.work.tracker] if self.work else [])]

    @property
    def _left_changes(self) -> Changes:
        return self._left[1] if self._left and not self.work else Changes()


def structure_of(changes: Changes) -> Manifest:
    """The entries of all but its files."""
    structure: Manifest = {name: {"deleted": True} for name in changes.deleted}
    for name, version in changes.folders.items():
        structure[name] = {"folder": True, "mode": version.mode, "mtime_ns": version.mtime_ns}
    for name, target in changes.loose_links.items():
        structure[name] = {"link": target, "loose": True}
    return structure


def _beside_the_users(folder: Path, relative: Path) -> Path:
    """A name that a file of the user's has taken gets a number."""
    for depth, part in enumerate(relative.parts, 1):
        is_folder = depth < len(relative.parts)
        numbered = (f"{Path(part).stem[:60]} ({n}){Path(part).suffix}" for n in itertools.count(1))
        for path in (folder / name for name in itertools.chain([part], numbered)):
            if not path.is_symlink() and (not path.exists() or (is_folder and path.is_dir())):
                folder = path
                break
    return folder
