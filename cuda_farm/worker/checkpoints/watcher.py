"""Looks at a running program's CHECKPOINT_DIR, and says whether what is there is a whole save."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core.files import Version
from cuda_farm.core.layout import CHECKPOINT, SAVING
from cuda_farm.core.records import StoredPattern
from cuda_farm.worker.checkpoints.doubt import Death
from cuda_farm.worker.checkpoints.pattern import GONE_ON_SECONDS, SavePattern
from cuda_farm.worker.checkpoints.save_detection import is_cut_zip, is_stream, state_of
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.processes import ProcessTree

# Nothing tells when a first save is over, so a stop waits for this long a pause after one.
FIRST_SAVE_SECONDS = 5
OPEN_FILES_SECONDS = 0.5
SIDE_FILE_BYTES = 4096
# A stop doesn't wait for an output that has been open for longer, as a video or a database is.
REWRITING_SECONDS = 30


class Sight(NamedTuple):
    state: dict[str, Version]  # less the held files
    held: frozenset[str]
    awaited: list[str]  # what a save under way still lacks
    settled: float  # 1 once the pause after a save has passed
    first_save_age: float
    written_at: float
    is_certain: bool  # the program has said that this save is complete
    marked_at: int = 0  # when it said so, while its mark is still there

    @classmethod
    def of_finished_run(cls, state: dict[str, Version]) -> "Sight":
        return cls(state, frozenset(), [], 1, math.inf, math.inf, True)

    @property
    def is_of_finished_run(self) -> bool:
        return self.written_at == math.inf

    @property
    def is_whole(self) -> bool:
        return bool(self.state) and not self.awaited and self.settled >= 1

    @property
    def is_provisional(self) -> bool:
        return self.first_save_age < GONE_ON_SECONDS

    @property
    def is_saving(self) -> bool:
        return bool(self.awaited) or self.first_save_age < FIRST_SAVE_SECONDS


class SaveWatcher:
    """Starts from what is on disk, which is a restored save or nothing.

    A program that has once marked a save as complete is taken at its word from then on. A bundle's
    own program marks only some of its saves.
    """

    def __init__(
        self, folders: TrialFolders, pattern: StoredPattern | None, *, is_sure: bool = True
    ) -> None:
        self._folders, self._lock = folders, threading.Lock()
        self._whole = self._seen = state_of(folders.scan_checkpoint())
        # A provisional save stays so until the resumed program has gone on from it.
        saved_at = -math.inf if is_sure else time.time() - FIRST_SAVE_SECONDS
        self._pattern = SavePattern(self._whole, pattern, is_sure=is_sure, saved_at=saved_at)
        self._marks_its_saves = bool(pattern and pattern.get("marked"))
        self._certain = self._whole if is_sure else {}
        self._last_mark = 0
        self._newly_marked: set[str] = set()
        self._asked_at = 0.0
        self.is_own_program = False
        self._open_since: dict[Path, float] = {}
        self.latest: Sight | None = None

    @property
    def open_paths(self) -> set[Path]:
        """When the program was last seen alive."""
        return set(self._open_since)

    @property
    def is_writing_an_output(self) -> bool:
        return any(
            self._folders.is_output(path) and not is_stream(path.name)
            for path, since in self._open_since.items()
            if time.monotonic() - since < REWRITING_SECONDS
        )

    def pattern(self) -> StoredPattern:
        with self._lock:
            return self._pattern.stored() | {"marked": self._marks_its_saves}

    def look(self, tree: ProcessTree, *, at_open_files: bool = False) -> Sight | None:
        """None once the program has died, as it then holds nothing open, however far it had got."""
        with self._lock:
            state = state_of(self._folders.scan_checkpoint())
            is_due = at_open_files or time.monotonic() - self._asked_at > OPEN_FILES_SECONDS
            is_unsettled = (
                state != self._seen
                or not self.latest
                or bool(self.latest.awaited or self.latest.held)
            )
            open_paths, again = self.open_paths, state
            if is_due or is_unsettled:
                open_paths, self._asked_at = tree.files_being_written(), time.monotonic()
                if not tree.is_intact():
                    return None
                again = state_of(self._folders.scan_checkpoint())
            self._note_open(open_paths)
            # A file may have been closed, or opened, between the two scans. It counts as open for
            # now, and as not yet seen if the program ends before the next look.
            changed = {self._folders.locate(n) for n, v in again.items() if state.get(n) != v}
            self.latest = self._judge(again, (open_paths | changed).__contains__)
            self._seen = state
            return self.latest

    def look_with(self, open_paths: set[Path]) -> Sight:
        """For a caller that has just asked which files are open."""
        with self._lock:
            self._note_open(open_paths)
            return self._judge(state_of(self._folders.scan_checkpoint()), open_paths.__contains__)

    def last_look(self, death: Death) -> Sight:
        """A file that changed after a killed program was last seen may have been open."""
        with self._lock:
            state, seen = state_of(self._folders.scan_checkpoint()), self._seen
            changed = {self._folders.locate(n) for n, v in state.items() if seen.get(n) != v}
            doubted = self.open_paths | changed if death.was_killed else self.open_paths
            doubted = doubted - changed if death.closed_its_files else doubted
            sight = self._judge(state, doubted.__contains__, has_ended=True)
            # What it saves when asked to stop may be less than it usually does.
            if not death.is_orderly or self._marks_its_saves:
                return sight
            age = GONE_ON_SECONDS if sight.written_at > death.signalled_at else sight.first_save_age
            return sight._replace(awaited=[], first_save_age=age)

    def acknowledge(self, sight: Sight) -> None:
        """Removes the mark of a save that has been copied, which the program may be waiting for."""
        with self._lock, suppress(FileNotFoundError):
            if sight.marked_at == self._folders.complete_mark.stat().st_mtime_ns:
                self._folders.complete_mark.unlink()

    def _judge(
        self, state: dict[str, Version], is_open: Callable[[Path], bool], *, has_ended: bool = False
    ) -> Sight:
        now, pattern, self._seen = time.time(), self._pattern, state
        begun = f"{CHECKPOINT}/{SAVING}"
        has_begun = self.is_own_program and begun in state
        state = {name: v for name, v in state.items() if not (has_begun and name == begun)}
        opened = [name for name in state if is_open(self._folders.locate(name))]
        pattern.observe(state, opened, now)
        awaited, held, settled, age = pattern.judge(now, has_ended=has_ended)
        closed = {name: v for name, v in state.items() if name not in held}
        mark = 0 if has_begun else self._read_mark(closed, opened)
        is_certain = bool(closed) and closed == self._certain
        mark = mark if closed == self._certain else 0
        if has_begun or (self._marks_its_saves and closed != self._certain):
            awaited = ["the mark that the save is complete"]
        elif is_certain and (mark or not awaited):
            awaited, settled, age = [], 1, GONE_ON_SECONDS
        if closed != self._whole and not awaited and (settled >= 1 or has_ended):
            changed = (n for n, v in closed.items() if self._whole.get(n) != v and not v.link)
            awaited = [n for n in changed if not is_certain and is_cut_zip(self._folders.locate(n))]
            if not awaited:
                self._whole = closed
                pattern.accept(is_certain=is_certain)
        return Sight(closed, held, awaited, settled, age, pattern.written_at, is_certain, mark)

    def _note_open(self, paths: set[Path]) -> None:
        self._open_since = {path: self._open_since.get(path, time.monotonic()) for path in paths}

    def _read_mark(self, state: dict[str, Version], opened: list[str]) -> int:
        """Notes which files the program has said are complete, and returns when it did."""
        marked_at = 0
        with suppress(FileNotFoundError):
            marked_at = self._folders.complete_mark.stat().st_mtime_ns
            self._marks_its_saves = not self.is_own_program
        largest = max((version.size for version in state.values()), default=0)
        later = {n: v for n, v in state.items() if v.mtime_ns + (n in opened) > marked_at}
        # A pointer or a status file may follow the mark, until the save has been copied.
        is_covered = all(
            0 < version.size < min(SIDE_FILE_BYTES, largest / 2) and name not in opened
            for name, version in later.items()
        )
        if marked_at != self._last_mark and marked_at and is_covered:
            self._newly_marked = {n for n, v in state.items() if self._certain.get(n) != v}
            self._certain, self._last_mark = state, marked_at
        elif self._newly_marked and self._newly_marked <= state.keys():
            self._certain = state if marked_at and is_covered else self._certain
            # Since the mark, it may have deleted its older saves.
            self._certain = state if state.items() <= self._certain.items() else self._certain
        return marked_at
