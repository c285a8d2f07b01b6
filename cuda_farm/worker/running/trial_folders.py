"""Where one trial's files lie while it runs, and where they end up."""

import itertools
import re
import shutil
from pathlib import Path

from cuda_farm.worker.files import Version, empty, place, scan
from cuda_farm.worker.inputs.code import CODE, WorkFolder
from cuda_farm.worker.layout import CHECKPOINT, LOG

OUTPUT = "output"
WORK = "work"


class TrialFolders:
    """A file's name starts with its area: `checkpoint/`, `output/` or `work/`, or is the log's."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.checkpoint, self.output = root / CHECKPOINT, root / OUTPUT
        self.staging, self.log = root / "staging", root / LOG
        self.work: WorkFolder | None = None

    def clear(self) -> None:
        """Everything but the log, which runs on through a trial's attempts."""
        for folder in (self.checkpoint, self.output):
            empty(folder)
        shutil.rmtree(self.root / WORK, ignore_errors=True)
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
        return self.work.path / rest if area == WORK and self.work else self.root / name

    def scan_checkpoint(self) -> dict[str, Version]:
        return _within(CHECKPOINT, scan(self.checkpoint))

    def scan(self) -> dict[str, Version]:
        work = self.work.changes() if self.work else scan(self.root / WORK)
        log = {LOG: Version.of(self.log.stat())} if self.log.exists() else {}
        output = _within(OUTPUT, scan(self.output))
        return log | self.scan_checkpoint() | output | _within(WORK, work)

    def deliver(self, destination: Path, *, checkpoint_as: str | None, unhide: bool) -> None:
        """OUTPUT_DIR and the working folder merge. A name that is taken gets a number.

        The worker agent uploads nothing whose name starts with a dot, so `unhide` makes that `_`.
        """
        empty(destination)
        for name, version in self.scan().items():
            area, _, rest = name.partition("/")
            if area == CHECKPOINT and not checkpoint_as:
                continue
            places = {CHECKPOINT: f"{checkpoint_as}/{rest}", WORK: rest.removeprefix(f"{CODE}/")}
            relative = places.get(area, rest or name)
            relative = re.sub(r"(^|/)\.", r"\1_", relative) if unhide else relative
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
