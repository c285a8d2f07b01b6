"""Looks at a running program's files, and says whether they hold a whole save."""

import math
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core.file_kinds import (
    database_of,
    is_log,
    is_named_as_save,
    is_stream,
    looks_like_checkpoint,
)
from cuda_farm.core.files import Version
from cuda_farm.core.layout import CHECKPOINT, SAVING, area_of
from cuda_farm.store.snapshot import SaveNote, StoredPattern
from cuda_farm.worker.checkpoints.appended_logs import AppendedLogs
from cuda_farm.worker.checkpoints.half_written import ProcessExit, is_cut_zip
from cuda_farm.worker.checkpoints.pattern import SavePattern
from cuda_farm.worker.checkpoints.save_files import SaveFiles
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.processes import ProcessTree

# Nothing tells when a first save is over, so a stop waits for this long a pause after one.
FIRST_SAVE_SECONDS = 5
# A first save that the program has left alone for this long is no longer provisional.
CONFIRMED_SECONDS = 60
OPEN_FILES_SECONDS = 0.5
SIDE_FILE_BYTES = 4096
# A stop doesn't wait for an output that has been open for longer, as a video or a database is.
REWRITING_SECONDS = 30


class SaveState(NamedTuple):
    """What one look at a program's save has shown."""

    files: dict[str, Version]  # less the held ones
    held: frozenset[str]  # files that stay open beside the saves
    awaited: list[str]  # what a save under way still lacks
    settled: float  # 1 once the pause after a save has passed
    first_save_age: float
    written_at: float
    is_certain: bool  # the program has said that this save is complete
    marked_at: int = 0  # when it said so, while its mark is still there

    @classmethod
    def of_finished_run(cls, files: dict[str, Version]) -> "SaveState":
        return cls(files, frozenset(), [], 1, math.inf, math.inf, True)

    @property
    def is_of_finished_run(self) -> bool:
        return self.written_at == math.inf

    @property
    def is_whole(self) -> bool:
        return bool(self.files) and not self.awaited and self.settled >= 1

    @property
    def is_provisional(self) -> bool:
        return self.first_save_age < CONFIRMED_SECONDS

    @property
    def is_saving(self) -> bool:
        is_first = self.first_save_age < FIRST_SAVE_SECONDS
        return bool(self.awaited) or (is_first and any(map(looks_like_checkpoint, self.files)))


class SaveWatcher:
    """Starts from what is on disk, which is a restored save or nothing.

    A program that has once marked a save as complete is taken at its word from then on. A bundle's
    own program marks only some of its saves.
    """

    def __init__(
        self,
        folders: TrialFolders,
        pattern: StoredPattern | None,
        note: SaveNote | None = None,
        *,
        is_own_program: bool = False,
    ) -> None:
        self._folders, self._lock, note = folders, threading.Lock(), note or SaveNote()
        self._is_own_program = is_own_program
        self._marks_its_saves = bool(pattern and pattern.get("marked"))
        self._save_files = SaveFiles(
            slot for g in (pattern["groups"] if pattern else ()) for slot in g
        )
        watched, is_sure = folders.watched(), not note.get("provisional")
        self._whole = self._seen = self._save_among(watched)
        self._logs: dict[str, Version] = {n: v for n, v in watched.items() if is_log(n)}
        self._appended = AppendedLogs(
            self._whole, self._logs, note.get("log_sizes", {}), time.time()
        )
        # A provisional save stays so until the resumed program has gone on from it.
        saved_at = -math.inf if is_sure else time.time() - FIRST_SAVE_SECONDS
        self._pattern = SavePattern(self._whole, pattern, is_sure=is_sure, saved_at=saved_at)
        self._certain = self._whole if is_sure else {}
        self._last_mark = 0
        self._newly_marked: set[str] = set()
        self._asked_at = 0.0
        self._open_since: dict[Path, float] = {}
        self.latest: SaveState | None = None

    @property
    def open_paths(self) -> set[Path]:
        """When the program was last seen alive."""
        return set(self._open_since)

    @property
    def is_writing_an_output(self) -> bool:
        return any(
            self._folders.is_output(path) and not (is_stream(path.name) or database_of(path.name))
            for path, since in self._open_since.items()
            if time.monotonic() - since < REWRITING_SECONDS
        )

    def pattern(self) -> StoredPattern:
        with self._lock:
            return self._pattern.stored() | {"marked": self._marks_its_saves}

    def on_disk(self) -> dict[str, Version]:
        """The files that are part of its saves, whole or not."""
        with self._lock:
            return self._save_among(self._folders.watched())

    def written_once(self, save: Mapping[str, Version]) -> set[str]:
        """Where nothing is named as a save, a file that was never rewritten is whole by itself."""
        with self._lock:
            is_unnamed = not any(map(is_named_as_save, save))
            return {name for name in save if is_unnamed and not self._appended.was_rewritten(name)}

    def log_sizes_at(self, save: Mapping[str, Version]) -> dict[str, int]:
        with self._lock:
            return self._appended.sizes_at(save)

    def log_sizes_before(self, when: float) -> dict[str, int]:
        with self._lock:
            return self._appended.sizes_before(when)

    def look(self, tree: ProcessTree, *, at_open_files: bool = False) -> SaveState | None:
        """None once the program has died, as it then holds nothing open, however far it had got."""
        with self._lock:
            state = self._files_now()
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
                again = self._files_now(open_paths)
            self._note_open(open_paths)
            # A file may have been closed, or opened, between the two scans. It counts as open for
            # now, and as not yet seen if the program ends before the next look.
            changed = {self._folders.locate(n) for n, v in again.items() if state.get(n) != v}
            self.latest = self._judge(again, open_paths | changed)
            self._seen = state
            return self.latest

    def look_with(self, open_paths: set[Path]) -> SaveState:
        """For a caller that has just asked which files are open."""
        with self._lock:
            self._note_open(open_paths)
            return self._judge(self._files_now(open_paths), open_paths)

    def last_look(self, exit: ProcessExit) -> SaveState:
        """A file that changed after a killed program was last seen may have been open."""
        with self._lock:
            state, seen = self._files_now(), self._seen
            changed = {self._folders.locate(n) for n, v in state.items() if seen.get(n) != v}
            doubted = self.open_paths | changed if exit.was_killed else self.open_paths
            doubted = doubted - changed if exit.closed_its_files else doubted
            judged = self._judge(state, doubted, has_ended=True)
            # What it saves when asked to stop may be less than it usually does.
            if not exit.is_orderly or self._marks_its_saves:
                return judged
            age = (
                CONFIRMED_SECONDS
                if judged.written_at > exit.signalled_at
                else judged.first_save_age
            )
            return judged._replace(awaited=[], first_save_age=age)

    def acknowledge(self, judged: SaveState) -> None:
        """Removes the mark of a save that has been copied, which the program may be waiting for."""
        with self._lock, suppress(FileNotFoundError):
            if judged.marked_at == self._folders.complete_mark.stat().st_mtime_ns:
                self._folders.complete_mark.unlink()

    def _save_among(self, files: dict[str, Version]) -> dict[str, Version]:
        if self._is_own_program:
            files = {name: v for name, v in files.items() if area_of(name) == CHECKPOINT}
        return self._save_files.among(files, marks_its_saves=self._marks_its_saves)

    def _files_now(self, open_paths: Collection[Path] = ()) -> dict[str, Version]:
        watched = self._folders.watched(open_paths)
        self._marks_its_saves |= not self._is_own_program and self._folders.complete_mark.exists()
        self._logs = {name: v for name, v in watched.items() if is_log(name)}
        files = self._save_among(watched)
        if excluded := (self._seen.keys() - files.keys()) & watched.keys():
            self._pattern.exclude(excluded)
        return files

    def _judge(
        self, state: dict[str, Version], being_written: set[Path], *, has_ended: bool = False
    ) -> SaveState:
        now, pattern, self._seen = time.time(), self._pattern, state
        begun = f"{CHECKPOINT}/{SAVING}"
        has_begun = self._is_own_program and begun in state
        state = {name: v for name, v in state.items() if not (has_begun and name == begun)}
        paths = set(map(str, being_written))
        opened = {name for name in state if paths and self._folders.path_of(name) in paths}
        pattern.observe(state, opened, now)
        self._appended.observe({n: v for n, v in state.items() if n not in opened}, self._logs)
        awaited, held, settled, age = pattern.judge(now, has_ended=has_ended)
        closed = {name: v for name, v in state.items() if name not in held}
        mark = 0 if has_begun else self._read_mark(closed, opened)
        is_certain = bool(closed) and closed == self._certain
        mark = mark if closed == self._certain else 0
        if has_begun or (self._marks_its_saves and closed != self._certain):
            awaited = ["the mark that the save is complete"]
        elif is_certain and (mark or not awaited):
            awaited, settled, age = [], 1, CONFIRMED_SECONDS
        if closed != self._whole and not awaited and (settled >= 1 or has_ended):
            changed = (n for n, v in closed.items() if self._whole.get(n) != v and not v.link)
            awaited = [n for n in changed if not is_certain and is_cut_zip(self._folders.locate(n))]
            if not awaited:
                self._whole = closed
                pattern.accept(is_certain=is_certain)
        return SaveState(closed, held, awaited, settled, age, pattern.written_at, is_certain, mark)

    def _note_open(self, paths: set[Path]) -> None:
        self._open_since = {path: self._open_since.get(path, time.monotonic()) for path in paths}

    def _read_mark(self, state: dict[str, Version], opened: set[str]) -> int:
        """Notes which files the program has said are complete, and returns when it did."""
        marked_at = 0
        with suppress(FileNotFoundError):
            marked_at = self._folders.complete_mark.stat().st_mtime_ns
            self._marks_its_saves = not self._is_own_program
        largest = max((version.size for version in state.values()), default=0)
        later = {n: v for n, v in state.items() if v.mtime_ns + (n in opened) > marked_at}
        # A pointer or a status file may follow the mark, until the save has been copied.
        is_covered = all(
            0 < version.size < min(SIDE_FILE_BYTES, largest / 2) and name not in opened
            for name, version in later.items()
        )
        changed = {n for n, v in state.items() if self._certain.get(n) != v}
        # A mark may be seen a look before the files that it is for.
        is_new = marked_at != self._last_mark or (changed and not self._newly_marked)
        if is_new and marked_at and is_covered:
            self._newly_marked, self._certain, self._last_mark = changed, state, marked_at
        elif self._newly_marked and self._newly_marked <= state.keys():
            self._certain = state if marked_at and is_covered else self._certain
            # Since the mark, it may have deleted its older saves.
            self._certain = state if state.items() <= self._certain.items() else self._certain
        return marked_at
