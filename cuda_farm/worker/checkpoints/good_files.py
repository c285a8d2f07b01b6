"""The last whole version of each of a trial's files: what the next snapshot will hold."""

import itertools
import json
import time
from collections.abc import Container, Iterable, Mapping, Set
from pathlib import Path

from cuda_farm.core.file_kinds import database_of, is_named_as_save, is_stream
from cuda_farm.core.files import Version, empty, place
from cuda_farm.core.layout import (
    ASIDE,
    BEFORE_EDITS,
    DOUBTFUL_CHECKPOINT,
    HOOKS,
    IGNORED_CHECKPOINT,
    LOG,
    REWOUND_LOG,
    TEMPORARY,
    area_of,
    aside_name,
)
from cuda_farm.store.snapshot import FileEntry, Manifest, SaveNote, Snapshot, is_deliverable
from cuda_farm.worker.checkpoints.copies import Copies
from cuda_farm.worker.checkpoints.edits import edited_since, with_originals
from cuda_farm.worker.checkpoints.half_written import (
    OPENING_SECONDS,
    ProcessExit,
    is_being_rewritten,
    is_torn,
)
from cuda_farm.worker.checkpoints.hooked_saves import HookedSaves
from cuda_farm.worker.checkpoints.resumption import rewind_appended_logs
from cuda_farm.worker.checkpoints.save_files import is_folder_for_a_save
from cuda_farm.worker.environments.changes import Changes
from cuda_farm.worker.environments.trial_folders import TrialFolders, structure_of
from cuda_farm.worker.hooks.protocol import WITHHELD, WITHHELD_PLACES


class GoodFiles:
    def __init__(self, folders: TrialFolders, copies: Copies) -> None:
        self._folders, self._copies = folders, copies
        self.save: Manifest = {}  # the save's files, all of one moment
        self.versions: Mapping[str, Version] = {}  # those files, as they were on disk
        self.note = SaveNote()
        self.others: Manifest = {}  # outputs and logs, each judged alone
        self.absent: Manifest = {}  # those that only a store or a copy has
        self.structure: Manifest = {}  # folders, deletions and loose links
        self.hooked = HookedSaves(folders)

    @property
    def files(self) -> Manifest:
        return self.hooked.beside | self.absent | self.others | self.save | self.hooked.files

    @property
    def is_provisional(self) -> bool:
        return self.note.get("provisional", False)

    def snapshot(self) -> Snapshot:
        files = with_originals(self.structure | self.files, self._folders.project)
        snapshot = Snapshot(files=files, saved=sorted(self.save), save=self.note)
        return snapshot | {"hooked": self.hooked.note} if self.hooked.files else snapshot

    def restore(self, snapshot: Snapshot, *, with_log: bool) -> tuple[Manifest, list[str]]:
        """Makes the trial's folders hold it, apart from what it keeps aside.

        Returns the files that it wrote, and the names for which the user's own win instead.
        """
        folders, wanted = self._folders, dict(snapshot["files"])
        folders.clear()
        for name in () if with_log else (LOG, REWOUND_LOG):
            wanted.pop(name, None)
        self.absent = {name: wanted.pop(name) for name in list(wanted) if area_of(name) in ASIDE}
        edited = edited_since(wanted, folders.project)
        if inside := tuple(f"{name}/" for name in edited):
            replaced = [name for name in wanted if f"{name}/".startswith(inside)]
            self.keep_as(BEFORE_EDITS, {name: wanted.pop(name) for name in replaced})
        self.structure = {name: e for name, e in wanted.items() if not is_deliverable(e)}
        self.others = {name: e for name, e in wanted.items() if name not in self.structure}
        with folders.laying_out(wanted):
            for name in self._copies.put_back(self.others):
                edited.append(name)
                del self.others[name]
        self._copies.note_restored(self.others, folders.changes().files | folders.hook_files())
        hooked = {n: self.others.pop(n) for n in list(self.others) if area_of(n) == HOOKS}
        self.hooked.start_from(hooked, snapshot.get("hooked", SaveNote()), beside={})
        rewind_appended_logs(folders, snapshot, apart_from=edited)
        return self.others, edited

    def take_others(
        self,
        files: Mapping[str, Version],
        open_paths: Container[Path],
        *,
        deferred: Container[str] = (),
    ) -> None:
        """While one of them is being written or is deferred, its last whole version stands."""
        others: Manifest = {}
        for name, version in files.items():
            entry, earlier = self._copies.known(version), self.others.get(name)
            if name in deferred:
                entry, earlier = None, self.stored_version(name)
            elif not entry:
                path = self._folders.locate(name)
                is_whole = (
                    is_stream(name)
                    or database_of(name)
                    or not (path in open_paths or is_being_rewritten(path, version, earlier))
                )
                entry = self._copies.take(name, version) if is_whole else None
            if entry := entry or earlier:
                others[name] = entry
        # A database and its journals must be of one moment.
        databases = {name: database for name in files if (database := database_of(name))}
        for name, database in databases.items():
            if not (name in others and self._copies.is_current(name, files[name])):
                others = {n: e for n, e in others.items() if database_of(n) != database}
                others |= {n: e for n, e in self.others.items() if database_of(n) == database}
        self.others = others

    def stored_version(self, name: str) -> FileEntry | None:
        entry = self.others.get(name)
        return entry if entry and self._copies.has_sent(entry) else None

    def torn_among(
        self, files: Mapping[str, Version], exit: ProcessExit, open_paths: Container[Path]
    ) -> dict[str, Version]:
        """For files that are each judged alone, once the program has failed or been stopped."""
        torn = {}
        for name, version in files.items():
            is_always_whole = is_stream(name) or database_of(name) or area_of(name) in ASIDE
            if not (is_always_whole or self._copies.known(version)):
                path, earlier = self._folders.locate(name), self.others.get(name)
                if is_torn(path, version, earlier, exit=exit, was_open=path in open_paths):
                    torn[name] = version
        return torn

    def set_aside(self, torn: Mapping[str, Version]) -> None:
        """Where a file has an earlier, whole version, that takes its place."""
        folders = self._folders
        empty(folders.root / DOUBTFUL_CHECKPOINT)
        self.drop(DOUBTFUL_CHECKPOINT)
        earlier = self.files
        for name, version in torn.items():
            aside = folders.root / aside_name(DOUBTFUL_CHECKPOINT, name)
            if not (version.link or area_of(name) == TEMPORARY):
                aside.unlink(missing_ok=True)
                place(folders.locate(name), version, aside)
            folders.remove(name)
            self.absent |= {name: earlier[name]} if name in earlier else {}

    def keep_as(self, area: str, files: Manifest) -> None:
        """Those take the place of what was kept in that area."""
        self.drop(area)
        self.absent |= {aside_name(area, n): e for n, e in files.items() if is_deliverable(e)}

    def hand_to_the_hooks(self, files: Manifest) -> None:
        """For a script that refuses to start beside them. Its hook puts them back as it trains."""
        names = [name for name, entry in files.items() if is_deliverable(entry)]
        self._copies.put_back({f"{HOOKS}/{WITHHELD}/{name}": files[name] for name in names})
        places = {name: self._folders.path_of(name) for name in names}
        (self._folders.hooks / WITHHELD_PLACES).write_text(json.dumps(places))

    def keep_ignored_save(self) -> None:
        """An earlier one stays, since it may have got further."""
        taken = {n.split("/")[1] for n in self.files if area_of(n) == IGNORED_CHECKPOINT} - {HOOKS}
        number = next(str(n) for n in itertools.count(2) if str(n) not in taken)
        area = f"{IGNORED_CHECKPOINT}/{number}" if taken else IGNORED_CHECKPOINT
        self.absent |= {aside_name(area, name): entry for name, entry in self.save.items()}

    def narrow_save(self, others: Set[str]) -> None:
        """Those files are there, and have turned out to be no part of the save."""
        self.others = {n: e for n, e in self.save.items() if n in others} | self.others
        self.save = {name: e for name, e in self.save.items() if name not in others}
        self.versions = {name: v for name, v in self.versions.items() if name not in others}

    def drop(self, area: str) -> None:
        self.absent = {name: e for name, e in self.absent.items() if area_of(name) != area}
        self.others = {name: e for name, e in self.others.items() if area_of(name) != area}

    def note_structure(self, changes: Changes, *, is_current: bool, is_final: bool = False) -> None:
        """`is_current` says that no newer save is under way, which may have deleted an older one.

        A folder is left out if all of its files are, or if it still waits for a save.
        """
        deleted = changes.deleted
        if not is_current:
            before = {name for name, entry in self.structure.items() if "deleted" in entry}
            deleted = {name for name in deleted if name in before or not is_named_as_save(name)}
        saved_at = max(
            (v.mtime_ns for v in self.versions.values()),
            default=time.time_ns() - OPENING_SECONDS * 10**9,
        )
        with_good, with_any = _folders_of(self.files), _folders_of(changes.files)
        folders = {
            name: version
            for name, version in changes.folders.items()
            if name in with_good
            or (
                name not in with_any
                and (is_final or version.mtime_ns < saved_at or not is_folder_for_a_save(name))
            )
        }
        # A folder is restored with its parents.
        left_out = changes.folders.keys() - folders.keys()
        folders = {n: v for n, v in folders.items() if left_out.isdisjoint(_folders_of([n]))}
        self.structure = structure_of(Changes({}, folders, changes.loose_links, deleted))


def _folders_of(names: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders
