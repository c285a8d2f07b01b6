"""Keeps a trial's last whole save, with its outputs and log, and brings them back."""

import shutil
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.files import Version, empty
from cuda_farm.core.layout import (
    ASIDE,
    CHECKPOINT,
    DOUBTFUL_CHECKPOINT,
    FAILED_CHECKPOINT,
    IGNORED_CHECKPOINT,
    LOG,
    OUTPUT,
    REWOUND_LOG,
    SAVING,
    area_of,
)
from cuda_farm.core.records import FileEntry, Manifest, SaveNote, StoredPattern
from cuda_farm.store.blobs import Blobs, Damaged
from cuda_farm.store.store import Store
from cuda_farm.worker.checkpoints import doubt
from cuda_farm.worker.checkpoints.copies import Copies
from cuda_farm.worker.checkpoints.generations import Generation, Generations, read_generations
from cuda_farm.worker.checkpoints.good_files import GoodFiles
from cuda_farm.worker.checkpoints.resumption import IGNORED, ReadCheck, note_of, rewind_log
from cuda_farm.worker.checkpoints.save_detection import (
    is_being_rewritten,
    is_state,
    is_stream,
    looks_cut_short,
    state_of,
)
from cuda_farm.worker.checkpoints.watcher import SaveWatcher, Sight
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.processes import ProcessTree

ROUNDS, ROUND_PAUSE_SECONDS = 20, 0.013
# A line such as "saved step 200" comes this soon after the save that it belongs with.
LOG_SLACK_SECONDS = 0.03


class Checkpoints:
    def __init__(
        self, store: Store, trial_key: str, folders: TrialFolders, blobs: Blobs, *, label: str = ""
    ) -> None:
        self._store, self._folders, self._blobs, self._label = store, folders, blobs, label
        self._generations = Generations(store, trial_key)
        self._copies, self._good = Copies(store, folders, blobs), GoodFiles()
        self._lock = threading.Lock()
        self._restored: list[Generation] = []  # the one that was restored, then the older
        self._starting_state: dict[str, Version] = {}
        self._read_check: ReadCheck | None = None
        self._last: Sight | None = None  # a whole save that the program left, not yet read
        self._has_ended = False
        self.watcher = SaveWatcher(folders, None)
        self.log_size_at: Callable[[float], int] = lambda _: 0

    @property
    def exists(self) -> bool:
        return bool(self._generations.stored)

    @property
    def note(self) -> SaveNote:
        return self._good.note

    @property
    def has_save(self) -> bool:
        return bool(self._good.save or (self._last and self._last.state))

    @property
    def has_new_save(self) -> bool:
        sight = self.watcher.latest
        return sight is not None and sight.is_whole and not self._has_taken(sight)

    @property
    def is_as_restored(self) -> bool:
        return bool(self._restored) and self._state_on_disk() == self._starting_state

    @property
    def can_fall_back(self) -> bool:
        return self.is_as_restored and (
            len(self._restored) > 1 or self._restored[0].note.get("provisional", False)
        )

    def restore(self, source: Store) -> bool:
        """Brings back the newest generation that is whole."""
        generations, pattern = read_generations(source, self._generations.key)
        for number, (files, _) in enumerate(generations):
            self._folders.clear()
            wanted = {name: entry for name, entry in files.items() if area_of(name) not in ASIDE}
            try:
                self._blobs.fetch(wanted, self._folders.locate, source=source)
            except Damaged as error:
                say(f"A stored checkpoint can't be used: {error}.")
                continue
            self._copies.earlier_store, self._restored = source, generations[number:]
            self._good.absent = {name: e for name, e in files.items() if name not in wanted}
            self._good.others = {name: e for name, e in wanted.items() if not is_state(name)}
            if source is self._store:
                self._generations.stored = list(self._restored)
                self._blobs.adopt(self._generations.manifests())
            self._start_from(generations[number], pattern)
            rewind_log(self._folders, self.note.get("log_bytes"))
            return True
        self._folders.clear()
        return False

    def keep_earlier_log(self) -> None:
        """For a trial that starts over, having been interrupted with no checkpoint."""
        for files, _ in read_generations(self._store, self._generations.outputs_key)[0]:
            self._generations.outputs = files
            self._blobs.adopt([files])
            self._good.absent = {name: e for name, e in files.items() if area_of(name) in ASIDE}
            self._copies.put_back({n: files[n] for n in (LOG, REWOUND_LOG) if n in files})
            rewind_log(self._folders, 0)

    def fall_back(self) -> None:
        """To the generation before the restored one or, from a first save, to none."""
        with self._lock:
            self._good.keep_save_as(FAILED_CHECKPOINT)
            # From an earlier point, the program would replace its best model with a worse one.
            self._good.absent |= {
                f"{FAILED_CHECKPOINT}/{name}": entry
                for name, entry in self._restored[0].files.items()
                if area_of(name) == OUTPUT and not is_stream(name)
            }
            self._switch_to(self._restored[1] if self._restored[1:] else Generation({}, SaveNote()))
            rewind_log(self._folders, self.note.get("log_bytes"))

    def undo_fall_back(self) -> None:
        with self._lock:
            self._good.drop(FAILED_CHECKPOINT)
            self._switch_to(self._restored[0])
            self._has_ended = True

    def start_again(self) -> None:
        """For another attempt, from the files that the last one left."""
        with self._lock:
            self._take_last(self._copies.take)
            self._start_from(Generation(self._good.save, self.note), self.watcher.pattern())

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
                    sight = self.watcher.look(tree, at_open_files=True)
                    if sight is None or not (sight.is_whole or number):
                        return False
                    if sight.is_whole and (self._has_taken(sight) or self._take(sight)):
                        return True
                    time.sleep(ROUND_PAUSE_SECONDS)
                return False
            finally:
                self._copies.keep_only(self._good.manifest.values())

    def sync_running(self, tree: ProcessTree) -> bool:
        """Stores the last whole save and the outputs. False if a newer save is under way."""
        is_current = self.take_save(tree) or not self._state_on_disk()
        with self._lock:
            held = self.watcher.latest.held if self.watcher.latest else ()
            files = {n: v for n, v in self._folders.scan().items() if n in held or not is_state(n)}
            open_paths, others = tree.files_being_written(), {}
            for name, version in files.items():
                path, earlier = self._folders.locate(name), self._good.others.get(name)
                is_whole = is_stream(name) or not (
                    path in open_paths or is_being_rewritten(path, version, earlier)
                )
                if entry := (is_whole and self._copies.take(name, version)) or earlier:
                    others[name] = entry
            if not tree.is_intact():  # then it held nothing open, however far it had got
                return False
            self._good.others = others
            self._commit()
        return is_current

    def wait_for_sync(self) -> None:
        with self._lock:
            pass

    def file_cut_short(self) -> str | None:
        """The name of one that a failed program seems to have left unfinished."""
        files, good = self._state_on_disk(), self._good.versions
        changed = {name: v for name, v in files.items() if good.get(name) != v}
        newest = max(changed, key=lambda name: changed[name].mtime_ns, default="")
        kin = {name: version for name, version in files.items() if name != newest} | dict(good)
        return looks_cut_short(self._folders.root, changed, {n: v.size for n, v in kin.items()})

    def end_well(self) -> None:
        """The program ended of its own accord, so all that it left is whole."""
        self._last, self._has_ended = Sight.of_finished_run(self._state_on_disk()), True
        if self._restored or self._good.absent:  # else there is no need to wait for a slow store
            with self._lock:
                self._before_new_save(self._last)

    def end_badly(self, death: doubt.Death) -> list[str]:
        """Sets aside whatever may be half-written, and returns its names."""
        with self._lock:
            folders, good, self._has_ended = self._folders, self._good, True
            sight = self.watcher.last_look(death)
            if self.watcher.is_own_program:
                (folders.checkpoint / SAVING).unlink(missing_ok=True)
            files = folders.scan()
            torn = {
                name: version
                for name, version in files.items()
                if name not in sight.state
                and doubt.is_torn(
                    name, version, folders, good, death=death, open_paths=self.watcher.open_paths
                )
            }
            is_suspect = death.may_have_been_writing and not sight.is_certain
            if sight.state and not (sight.awaited or (is_suspect and self.file_cut_short())):
                self._last = sight
                self._before_new_save(sight)
            else:
                torn |= {name: v for name, v in sight.state.items() if good.versions.get(name) != v}
                good.absent |= {name: e for name, e in good.save.items() if name not in files}
            if torn:
                doubt.set_aside(torn, folders, good)
            return list(torn)

    def end_cut_off(self) -> None:
        """A node has gone with its files, so only the last save that was taken is whole."""
        with self._lock:
            good, self._last, self._has_ended = self._good, None, True
            empty(self._folders.checkpoint)
            on_disk = self._folders.scan()
            good.absent |= {n: e for n, e in (good.others | good.save).items() if n not in on_disk}

    def put_back(self, *, leaving_out: Collection[str] = ()) -> None:
        """Writes the files that the trial has only in a store into its folders."""
        good = self._good
        if wanted := {
            name: e for name, e in good.absent.items() if area_of(name) not in leaving_out
        }:
            with self._lock:
                self._copies.put_back(wanted)
                good.absent = {name: e for name, e in good.absent.items() if name not in wanted}

    def sync_ended(self, *, only_with_a_checkpoint: bool = False) -> None:
        if not self._has_ended:
            self.end_well()
        with self._lock:
            self._take_last(self._copies.take_in_place)
            files = {n: v for n, v in self._folders.scan().items() if n not in self._good.save}
            if only_with_a_checkpoint and not (
                self._good.save or CHECKPOINT in map(area_of, files)
            ):
                return
            # What is good goes first, in case there is no time for the rest.
            for left_out in (DOUBTFUL_CHECKPOINT, None):
                wanted = {name: v for name, v in files.items() if area_of(name) != left_out}
                self._good.others = {n: self._copies.take_in_place(n, v) for n, v in wanted.items()}
                self._commit()

    def forget_outputs(self, result: Manifest) -> None:
        """Once the trial's result is stored."""
        if self._generations.outputs is not None:
            self._generations.forget_outputs()
            self._blobs.keep_only([result, *self._generations.manifests()])

    def _start_from(self, generation: Generation, pattern: StoredPattern | None) -> None:
        good, self._last, self._has_ended = self._good, None, False
        good.save, good.note = state_of(generation.files), generation.note
        good.versions = self._starting_state = self._state_on_disk()
        self.watcher = SaveWatcher(self._folders, pattern, is_sure=not good.is_provisional)
        self._read_check = ReadCheck(self._folders)

    def _switch_to(self, generation: Generation) -> None:
        empty(self._folders.checkpoint)
        self._good.drop(CHECKPOINT)
        self._copies.put_back(
            {n: e for n, e in generation.files.items() if area_of(n) == CHECKPOINT}
        )
        self._start_from(generation, self.watcher.pattern())

    def _has_taken(self, sight: Sight) -> bool:
        is_confirmed = self._good.is_provisional and not sight.is_provisional
        return sight.state == self._good.versions and not (sight.marked_at or is_confirmed)

    def _take(self, sight: Sight) -> bool:
        self._before_new_save(sight)
        # The largest first, so that the small files are read the moment before the check.
        by_size = sorted(sight.state, key=lambda name: -sight.state[name].size)
        taken = {name: e for name in by_size if (e := self._copies.take(name, sight.state[name]))}
        on_disk = {name: v for name, v in self._state_on_disk().items() if name not in sight.held}
        if on_disk != sight.state or len(taken) < len(on_disk):
            return False
        self._adopt(sight, taken)
        self.watcher.acknowledge(sight)
        return True

    def _take_last(self, take: Callable[[str, Version], FileEntry | None]) -> None:
        if self._last and self._last.state:
            state = self._last.state
            self._adopt(self._last, {n: e for n, v in state.items() if (e := take(n, v))})
        self._last = None

    def _before_new_save(self, sight: Sight) -> None:
        if not sight.state or sight.state == self._good.versions:
            return
        # The work that a doubtful save held has now been done again.
        self._good.drop(DOUBTFUL_CHECKPOINT)
        shutil.rmtree(self._folders.root / DOUBTFUL_CHECKPOINT, ignore_errors=True)
        check, self._read_check = self._read_check, None
        if check and check.was_ignored():
            self._good.keep_save_as(IGNORED_CHECKPOINT)
            say(self._label + IGNORED)

    def _adopt(self, sight: Sight, save: Manifest) -> None:
        good = self._good
        log_bytes = self.log_size_at(sight.written_at + LOG_SLACK_SECONDS)
        if sight.state == good.versions and not sight.is_of_finished_run:
            good.note = good.note | {"provisional": good.is_provisional and sight.is_provisional}
        else:
            good.others |= {name: good.save[name] for name in sight.held if name in good.save}
            good.save, good.versions = save, sight.state
            good.note = note_of(
                sight.state, self._folders, log_bytes=log_bytes, is_provisional=sight.is_provisional
            )

    def _commit(self) -> None:
        new = Generation(self._good.manifest, self.note)
        if not self._generations.holds(new):
            self._copies.send(new.files)
            self._generations.write(new, self.watcher.pattern())
            self._blobs.keep_only(self._generations.manifests())
        self._copies.keep_only(())

    def _state_on_disk(self) -> dict[str, Version]:
        return state_of(self._folders.scan_checkpoint())
