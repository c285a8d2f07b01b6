"""Keeps a trial's last whole save, with all else that it has written, and brings them back."""

import math
import shutil
import threading
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.file_kinds import looks_like_checkpoint
from cuda_farm.core.files import Version
from cuda_farm.core.layout import (
    ASIDE,
    BEFORE_EDITS,
    CHECKPOINT,
    DOUBTFUL_CHECKPOINT,
    FAILED_CHECKPOINT,
    HOOKS,
    LOG,
    REWOUND_LOG,
    SAVING,
    TEMPORARY,
    area_of,
    aside_name,
)
from cuda_farm.core.records import TrialRecord
from cuda_farm.store.objects import Damaged
from cuda_farm.store.snapshot import (
    FileEntry,
    Manifest,
    SaveNote,
    Snapshot,
    StoredPattern,
)
from cuda_farm.store.trial_writer import TrialWriter
from cuda_farm.worker.checkpoints import resumption
from cuda_farm.worker.checkpoints.committer import Committer
from cuda_farm.worker.checkpoints.copies import Copies
from cuda_farm.worker.checkpoints.good_files import GoodFiles
from cuda_farm.worker.checkpoints.half_written import (
    ProcessExit,
    is_any_cut_short,
)
from cuda_farm.worker.checkpoints.hook_link import HookLink
from cuda_farm.worker.checkpoints.starting_point import StartingPoint
from cuda_farm.worker.checkpoints.watcher import SaveState, SaveWatcher
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.processes import ProcessTree

ROUNDS, ROUND_PAUSE_SECONDS = 20, 0.013
# A line such as "saved step 200" comes this soon after the save that it belongs with.
LOG_SLACK_SECONDS = 0.03
_NOTHING = Snapshot(files={}, saved=[], save=SaveNote())


class SnapshotKeeper:
    def __init__(
        self, writer: TrialWriter, folders: TrialFolders, *, is_own_program: bool, label: str = ""
    ) -> None:
        self._writer, self._folders, self._label = writer, folders, label
        self._is_own_program = is_own_program
        self._copies = Copies(folders, writer)
        self._good = GoodFiles(folders, self._copies)
        self._lock = threading.Lock()
        self.uploads = Committer(writer, self._copies, self._good, self._lock)
        self._uploading = self.uploads.uploading
        self._restored: list[Snapshot] = []  # the one that was restored, then the older
        self._last: SaveState | None = None  # a whole save that the program left, not yet read
        self._left_out_at = math.inf  # when the first new file of an unfinished save was written
        self._start = StartingPoint(folders, {})
        self._has_withheld_files = False
        self.watcher = SaveWatcher(folders, None, is_own_program=is_own_program)
        self.log_size_at: Callable[[float], int] = lambda _: 0

    @property
    def hooks(self) -> HookLink:
        return self._start.hooks

    @property
    def note(self) -> SaveNote:
        return resumption.newest_save(self._good.note, self._good.hooked.note)

    @property
    def lacking(self) -> list[str]:
        """The files that there had been no time to add to the restored snapshot."""
        return self._restored[0].get("lacks", []) if self._restored else []

    @property
    def unstored_temporary(self) -> set[str]:
        return set(self._folders.temporary.too_large if self._folders.temporary else ())

    @property
    def has_checkpoint(self) -> bool:
        return self._has_own_checkpoint or self._good.hooked.exist

    @property
    def has_new_save(self) -> bool:
        state = self.watcher.latest
        is_new = state is not None and state.is_whole and not self._has_taken(state)
        return is_new or self._good.hooked.has_changed

    def continuation(self) -> tuple[bool | None, float | None]:
        return self._start.continuation()

    @property
    def has_saved_since_start(self) -> bool:
        return self._start.is_outdated_by(self.watcher.on_disk())

    def can_fall_back(self, *, to_the_beginning: bool) -> bool:
        """A checkpoint is given up for a clean start only if it is provisional, or wasn't read."""
        if not self._restored or self.has_saved_since_start or self.hooks.is_saving:
            return False
        if to_the_beginning:
            return not self._has_own_checkpoint or self._start.was_read is False
        return self._has_own_checkpoint and (len(self._restored) > 1 or self._good.is_provisional)

    def restore(self) -> bool:
        """Brings back the newest snapshot that is undamaged, or else starts clean."""
        snapshots = self._writer.take_over()
        for number, snapshot in enumerate(snapshots):
            try:
                edited = self._switch_to(snapshot, self._writer.pattern, with_log=True)
            except Damaged as error:
                say(f"{self._label}A stored checkpoint can't be used: {error}.")
                continue
            self._restored = snapshots[number:]
            resumption.rewind_log(
                self._folders, self.note.get("log_bytes") if self.has_checkpoint else 0
            )
            kept = any(aside_name(BEFORE_EDITS, name) in self._good.absent for name in edited)
            for line in resumption.about_edits(edited, kept=kept):
                say(self._label + line)
            return True
        self._switch_to(_NOTHING, None, with_log=True)
        return False

    def fall_back(self, *, to_the_beginning: bool) -> None:
        """To the snapshot before the restored one or, if there is none, to a clean start."""
        newer, older = self._restored[0], [*self._restored, _NOTHING][-1 if to_the_beginning else 1]
        with self._uploading, self._lock:
            aside = {n: e for n, e in self._good.files.items() if area_of(n) in ASIDE}
            self._has_withheld_files = to_the_beginning and "hooked" in newer
            if self._has_withheld_files:
                hooked = {n: e for n, e in newer["files"].items() if area_of(n) == HOOKS}
                older = _NOTHING | {"files": hooked, "hooked": newer["hooked"]}
            self._switch_to(older, self.watcher.pattern())
            self._good.absent |= aside
            # From an earlier point, the program would replace its best model with a worse one.
            differing = {
                name: entry
                for name, entry in newer["files"].items()
                if area_of(name) not in (*ASIDE, LOG, REWOUND_LOG)
                and (name in newer["saved"] or older["files"].get(name) != entry)
            }
            self._good.keep_as(FAILED_CHECKPOINT, differing)
            if self._has_withheld_files:
                self._good.hand_to_the_hooks(differing)
            resumption.rewind_log(self._folders, self.note.get("log_bytes"))

    def undo_fall_back(self) -> None:
        with self._uploading, self._lock:
            self._switch_to(self._restored[0], self.watcher.pattern())
            self._start.has_ended = True

    def start_again(self) -> None:
        """For another attempt, from the files that the last one left."""
        with self._uploading, self._lock:
            good, changes = self._good, self._folders.changes()
            self._take_last(self._copies.take)
            self._note_log_sizes()
            good.take_others({n: v for n, v in changes.files.items() if n not in good.save}, ())
            good.note_structure(changes, is_current=True)
            self._take_hooked_saves(self._copies.take)
            self._restored = [self._good.snapshot()]
            resumption.rewind_appended_logs(self._folders, self._restored[0])
            self._start_from(good.save, good.note, self.watcher.pattern())

    def is_saving(self, being_written: set[Path]) -> bool:
        """Whether a signal now could spoil a save, or the rewriting of an output."""
        return self.watcher.look_with(being_written).is_saving or self.watcher.is_writing_an_output

    def take_save(self, tree: ProcessTree) -> bool:
        """Copies a whole save aside, since the next may overwrite it. False if there is none."""
        with self._lock:
            try:
                # Each round copies only what changed in the last, so a small restless file doesn't
                # keep a large one from ever being taken.
                for number in range(ROUNDS):
                    state = self.watcher.look(tree, at_open_files=True)
                    if state is None or not (state.is_whole or number):
                        return False
                    if state.is_whole and (self._has_taken(state) or self._take(state)):
                        return True
                    time.sleep(ROUND_PAUSE_SECONDS)
                return False
            finally:
                self._take_hooked_saves_if_ready()
                self.uploads.drop_unneeded_copies()

    def sync_running(self, tree: ProcessTree, *, only_the_save: bool = False) -> None:
        """Commits the last whole save, and the other files as they are. Large ones go last."""
        with self._uploading:
            self.uploads.meter.give_up.clear()
            self._folders.changes()  # in a large project, only a whole scan finds every save
            if self._commit_running(tree, may_defer=True) and not only_the_save:
                self.uploads.is_sending_the_rest = True
                try:
                    self._commit_running(tree, may_defer=False)
                finally:
                    self.uploads.is_sending_the_rest = False

    def make_way(self, *, seconds_left: float) -> float:
        """For the save of a program that was stopped. Returns how long that will take to store."""
        save = self._folders.hook_files() | dict(
            self._last.files if self._last else self._good.versions
        )
        return self.uploads.make_way_for(save, seconds_left=seconds_left)

    def wait_for_sync(self) -> None:
        with self._uploading:
            pass

    def end_well(self) -> None:
        """The program ended of its own accord, so all that it left is whole."""
        self._folders.changes()
        self._last = SaveState.of_finished_run(self.watcher.on_disk())
        self._start.has_ended = self._start.has_ended_well = True
        self.hooks.set_aside_unused()
        with self._lock:
            self._before_new_save(self._last)

    def end_badly(self, exit: ProcessExit) -> list[str]:
        """Sets aside whatever may be half-written, and returns its names."""
        with self._lock:
            folders, good, self._start.has_ended = self._folders, self._good, True
            files = folders.changes().files
            state = self.watcher.last_look(exit)
            good.narrow_save(files.keys() - state.files.keys() - state.held)
            if self._is_own_program and f"{CHECKPOINT}/{SAVING}" in files:
                del files[f"{CHECKPOINT}/{SAVING}"]
                (folders.checkpoint / SAVING).unlink()
            together = state.files.keys() - self._whole_by_themselves(state.files)
            alone = {name: version for name, version in files.items() if name not in together}
            torn = good.torn_among(alone, exit, self.watcher.open_paths)
            is_suspect = exit.may_have_been_writing and not state.is_certain
            is_cut = is_suspect and is_any_cut_short(state.files, good.versions, folders.locate)
            if state.files and not (state.awaited or is_cut or torn.keys() & state.files):
                self._last = state
                self._before_new_save(state)
            else:
                newer = {
                    n: files[n] for n in together & files.keys() if good.versions.get(n) != files[n]
                }
                torn |= newer
                self._note_left_out(newer)
                good.absent |= {name: e for name, e in good.save.items() if name not in files}
            if torn:
                good.set_aside(torn)
            return [name for name in torn if area_of(name) != TEMPORARY]

    def end_cut_off(self) -> None:
        """A node has gone with its files, so only the last save that was taken is whole."""
        with self._lock:
            good, self._last, self._start.has_ended = self._good, None, True
            for name in self.watcher.on_disk():
                self._folders.remove(name)
            on_disk = self._folders.changes().files
            good.absent |= {n: e for n, e in (good.others | good.save).items() if n not in on_disk}

    def put_back(self, *, leaving_out: Collection[str] = ()) -> None:
        """Writes the files that the trial has only in a store into its folders."""
        good = self._good
        if self._has_withheld_files and self.hooks.continued_from:  # so it has them back
            good.drop(FAILED_CHECKPOINT)
        if wanted := {n: e for n, e in good.absent.items() if area_of(n) not in leaving_out}:
            with self._uploading, self._lock:
                self._copies.put_back(wanted)
                good.absent = {name: e for name, e in good.absent.items() if name not in wanted}

    def sync_ended(self, result: TrialRecord | None) -> None:
        """Commits the last snapshot, with the result of a trial that is over."""
        if not self._start.has_ended:
            self.end_well()
        with self._uploading:
            self.uploads.meter.give_up.clear()
            good, take, changes = self._good, self._copies.take_in_place, self._folders.changes()
            self._take_last(take)
            if result and result["status"] in ("succeeded", "pruned"):
                good.hooked.drop()
                good.narrow_save({name for name in good.save if area_of(name) == TEMPORARY})
                changes = changes.without(TEMPORARY)
            else:
                self._take_hooked_saves(take)
            files = {name: v for name, v in changes.files.items() if name not in good.save}
            # What a resume needs goes first, in case there is no time for the rest.
            late = {name for name in files if area_of(name) == DOUBTFUL_CHECKPOINT}
            large = set() if result else self._deferrable(files) - late
            for deferred in (late | large, set()) if late or large else (late,):
                earlier = {n: e for n in deferred & large if (e := good.stored_version(n))}
                good.others = earlier | {n: take(n, files[n]) for n in files.keys() - deferred}
                is_current = not any(name in good.absent for name in good.save)
                good.note_structure(
                    changes, is_current=is_current, is_final=self._start.has_ended_well
                )
                self._commit(lacking=deferred & large, result=None if deferred else result)

    def share(self, delivered: Mapping[str, Path]) -> None:
        """After the last commit, for the files that were put in the output folder."""
        for name, entry in self._good.files.items():
            if name in delivered:
                self._writer.share(entry, delivered[name])

    @property
    def _has_own_checkpoint(self) -> bool:
        return self._is_checkpoint(self._last.files if self._last else self._good.versions)

    def _commit_running(self, tree: ProcessTree, *, may_defer: bool) -> bool:
        """Returns whether it left any file for later."""
        is_current = self.take_save(tree)
        with self._lock:
            good, changes = self._good, self._folders.changes(is_quick=True)
            save, before = self.watcher.on_disk(), good.others
            held = self.watcher.latest.held if self.watcher.latest else frozenset()
            good.narrow_save(changes.files.keys() - save.keys())
            together = save.keys() - held - self._whole_by_themselves(save)
            alone = {name: v for name, v in changes.files.items() if name not in together}
            deferred = self._deferrable(alone) if may_defer else set()
            good.take_others(alone, tree.files_being_written(), deferred=deferred)
            self._note_left_out({name: save[name] for name in together})
            if not tree.is_intact():  # then it held nothing open, however far it had got
                good.others = before
                return False
            good.note_structure(changes, is_current=is_current or not save)
        self._commit(lacking=deferred)
        return bool(deferred)

    def _deferrable(self, files: Mapping[str, Version]) -> set[str]:
        """With no checkpoint, a program's results may be all that it continues from."""
        return self.uploads.deferrable(files) if self.has_checkpoint else set()

    def _take_hooked_saves_if_ready(self) -> None:
        good, state = self._good, self.watcher.latest
        if good.hooked.has_changed and state:
            untaken = {n: v for n, v in state.files.items() if good.versions.get(n) != v}
            if not good.hooked.must_wait_for(untaken):
                self._take_hooked_saves(self._copies.take)

    def _take_hooked_saves(self, take: Callable[[str, Version], FileEntry | None]) -> None:
        def log_size_at(saved_at: float) -> int:
            return self.log_size_at(saved_at + LOG_SLACK_SECONDS)

        if (good := self._good).hooked.has_changed:
            good.hooked.take(take, beside=good.save, log_size_at=log_size_at)

    def _switch_to(
        self, snapshot: Snapshot, pattern: StoredPattern | None, *, with_log: bool = False
    ) -> list[str]:
        """Makes the trial's folders hold it. Returns the names for which the user's files win."""
        files, edited = self._good.restore(snapshot, with_log=with_log)
        self._start_from(files, snapshot["save"], pattern)
        return edited

    def _start_from(self, files: Manifest, note: SaveNote, pattern: StoredPattern | None) -> None:
        good, self._last = self._good, None
        self.watcher = SaveWatcher(
            self._folders, pattern, note, is_own_program=self._is_own_program
        )
        on_disk, self._left_out_at = self.watcher.on_disk(), math.inf
        good.versions = {name: v for name, v in on_disk.items() if name in files}
        good.save, good.note = (
            {name: files[name] for name in good.versions},
            note | {"log_limits": {}},
        )
        good.others = {name: e for name, e in good.others.items() if name not in good.save}
        good.hooked.beside = good.save if good.hooked.files else {}
        self._start = StartingPoint(
            self._folders,
            on_disk,
            own_at=note.get("saved_at", time.time()) if self._has_own_checkpoint else None,
            hooked_at=good.hooked.note.get("saved_at"),
            label=self._label,
        )

    def _is_checkpoint(self, newer: Mapping[str, Version]) -> bool:
        """Settings are written once. Whatever is written again may be a program's state."""
        good = self._good
        is_saved_again = any(good.versions.get(name, v) != v for name, v in newer.items())
        is_named_so = any(map(looks_like_checkpoint, newer))
        return (
            is_named_so or is_saved_again or (bool(newer) and good.note.get("is_checkpoint", False))
        )

    def _has_taken(self, state: SaveState) -> bool:
        is_confirmed = self._good.is_provisional and not state.is_provisional
        return state.files == self._good.versions and not (state.marked_at or is_confirmed)

    def _take(self, state: SaveState) -> bool:
        self._before_new_save(state)
        # The largest first, so that the small files are read the moment before the check.
        by_size = sorted(state.files, key=lambda name: -state.files[name].size)
        taken = {name: e for name in by_size if (e := self._copies.take(name, state.files[name]))}
        on_disk = {name: v for name, v in self.watcher.on_disk().items() if name not in state.held}
        if on_disk != state.files or len(taken) < len(on_disk):
            return False
        self._adopt(state, taken)
        self.watcher.acknowledge(state)
        return True

    def _take_last(self, take: Callable[[str, Version], FileEntry | None]) -> None:
        if last := self._last:
            self._adopt(last, {n: e for n, v in last.files.items() if (e := take(n, v))})
        self._last = None

    def _before_new_save(self, state: SaveState) -> None:
        if not state.files or state.files in (self._good.versions, self._start.save):
            return
        # The work that a doubtful save held has now been done again.
        self._good.drop(DOUBTFUL_CHECKPOINT)
        shutil.rmtree(self._folders.root / DOUBTFUL_CHECKPOINT, ignore_errors=True)
        if self._start.is_ignored_for(state.files):
            self._good.keep_ignored_save()
            if not self._start.hooked_at:  # or the hook has said why
                say(self._label + resumption.IGNORED)

    def _adopt(self, state: SaveState, save: Manifest) -> None:
        good = self._good
        if state.files == good.versions and not state.is_of_finished_run:
            self._left_out_at = math.inf
            good.note = good.note | {"provisional": good.is_provisional and state.is_provisional}
            return
        note = resumption.note_of(
            state.files,
            self._folders,
            log_bytes=self.log_size_at(state.written_at + LOG_SLACK_SECONDS),
            is_provisional=state.is_provisional,
        )
        good.note = note | {"is_checkpoint": self._is_checkpoint(state.files)}
        good.others |= {name: good.save[name] for name in state.held if name in good.save}
        good.save, good.versions, self._left_out_at = save, state.files, math.inf

    def _whole_by_themselves(self, save: Mapping[str, Version]) -> set[str]:
        return self.watcher.written_once(save) - self._good.save.keys()

    def _note_left_out(self, unfinished: Mapping[str, Version]) -> None:
        new = (
            v
            for n, v in unfinished.items()
            if n not in self._good.save and area_of(n) != CHECKPOINT
        )
        self._left_out_at = min((v.mtime_ns / 1e9 for v in new if not v.link), default=math.inf)

    def _note_log_sizes(self) -> None:
        good = self._good
        if not self._start.has_ended_well:
            # Until it has saved again, the logs go back to where they were restored.
            if good.versions != self._start.save:
                good.note = good.note | {"log_sizes": self.watcher.log_sizes_at(good.versions)}
            good.note = good.note | {"log_limits": self.watcher.log_sizes_before(self._left_out_at)}

    def _commit(self, *, lacking: Collection[str], result: TrialRecord | None = None) -> None:
        with self._lock:
            self._note_log_sizes()
        self.uploads.commit(self.watcher.pattern, lacking=lacking, result=result)
