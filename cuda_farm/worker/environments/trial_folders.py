"""Where one trial's files lie while it runs, and where they end up."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cuda_farm.core.files import Version, empty, place, remove_with_empty_folders, scan
from cuda_farm.core.layout import (
    ASIDE,
    CHECKPOINT,
    LOG,
    OUTPUT,
    REWOUND_LOG,
    WORK,
    area_of,
    delivered_name,
    unhidden,
)
from cuda_farm.worker.environments.work_folders import WorkFolder


class TrialFolders:
    """A file's name starts with its area: `checkpoint/`, `output/` or `work/`, or is the log's."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.checkpoint, self.output = root / CHECKPOINT, root / OUTPUT
        self.staging, self.log = root / "staging", root / LOG
        self.rewound_log, self.complete_mark = root / REWOUND_LOG, root / "complete"
        self.work: WorkFolder | None = None

    def clear(self) -> None:
        """Everything but the log, which runs on through a trial's attempts."""
        for folder in (self.checkpoint, self.output):
            empty(folder)
        for area in (WORK, *ASIDE):
            shutil.rmtree(self.root / area, ignore_errors=True)
        if self.work:
            self.work.reset()

    def leave_work_folder(self) -> None:
        """Takes what the program wrote there, so that another trial can move in."""
        if self.work:
            self.work.reset(keeping_changes_in=self.root / WORK)
        self.work = None

    def move_back_into_work_folder(self) -> None:
        for name, version in _within(WORK, scan(self.root / WORK)).items():
            self.locate(name).unlink(missing_ok=True)
            place(self.root / name, version, self.locate(name))
        shutil.rmtree(self.root / WORK, ignore_errors=True)

    def locate(self, name: str) -> Path:
        area, _, rest = name.partition("/")
        return self.work.locate(rest) if area == WORK and self.work else self.root / name

    @contextmanager
    def readable(self, name: str, version: Version) -> Iterator[tuple[Path, Version]]:
        """A file on this host that has its content, and the version that that file must keep."""
        yield self.locate(name), version

    def is_output(self, path: Path) -> bool:
        work = self.work
        return path.is_relative_to(self.output) or bool(work and path.is_relative_to(work.path))

    def remove(self, name: str) -> None:
        """With the folders that it leaves empty, which a program would take for a save."""
        path = self.locate(name)
        up_to = self.checkpoint if area_of(name) == CHECKPOINT else path.parent
        remove_with_empty_folders(path, up_to=up_to)

    def scan_checkpoint(self) -> dict[str, Version]:
        return _within(CHECKPOINT, scan(self.checkpoint))

    def scan(self) -> dict[str, Version]:
        work = self.work.changes() if self.work else scan(self.root / WORK)
        logs = {p.name: Version.of(p.stat()) for p in (self.log, self.rewound_log) if p.exists()}
        files = logs | self.scan_checkpoint()
        for area in (*ASIDE, OUTPUT):
            files |= _within(area, scan(self.root / area))
        return files | _within(WORK, work)

    def deliver(
        self,
        destination: Path,
        *,
        checkpoint_as: str | None,
        unhide: bool,
        make_room: Callable[[Path], None] = empty,
    ) -> None:
        """OUTPUT_DIR and the working folder merge. A name that is taken gets a number."""
        make_room(destination)
        for name, version in self.scan().items():
            relative = delivered_name(name)
            if area_of(name) in (CHECKPOINT, *ASIDE) and not checkpoint_as:
                continue
            if area_of(name) == CHECKPOINT:
                relative = f"{checkpoint_as}{name.removeprefix(CHECKPOINT)}"
            relative = unhidden(relative) if unhide else relative
            place(self.locate(name), version, _free_path(destination, Path(relative)))


def _within(area: str, files: dict[str, Version]) -> dict[str, Version]:
    return {f"{area}/{name}": version for name, version in files.items()}


def _free_path(folder: Path, relative: Path) -> Path:
    for depth, part in enumerate(relative.parts, 1):
        is_folder = depth < len(relative.parts)
        numbered = (f"{Path(part).stem[:60]} ({n}){Path(part).suffix}" for n in itertools.count(1))
        for path in (folder / name for name in itertools.chain([part], numbered)):
            if not path.is_symlink() and (not path.exists() or (is_folder and path.is_dir())):
                folder = path
                break
    return folder
