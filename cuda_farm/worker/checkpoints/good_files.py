"""The last whole version of each of a trial's files: what the next snapshot will hold."""

from collections.abc import Iterable, Mapping, Set

from cuda_farm.core.files import Version
from cuda_farm.core.layout import area_of, aside_name
from cuda_farm.store.snapshot import Manifest, SaveNote, is_deliverable
from cuda_farm.worker.checkpoints.save_files import is_folder_for_a_save
from cuda_farm.worker.environments.changes import Changes
from cuda_farm.worker.environments.trial_folders import structure_of


class GoodFiles:
    def __init__(self) -> None:
        self.save: Manifest = {}  # the save's files, all of one moment
        self.versions: Mapping[str, Version] = {}  # those files, as they were on disk
        self.note = SaveNote()
        self.others: Manifest = {}  # outputs and logs, each judged alone
        self.absent: Manifest = {}  # those that only a store or a copy has
        self.structure: Manifest = {}  # folders, deletions and loose links

    @property
    def files(self) -> Manifest:
        return self.absent | self.others | self.save

    @property
    def is_provisional(self) -> bool:
        return self.note.get("provisional", False)

    def keep_as(self, area: str, files: Manifest) -> None:
        """Those take the place of what was kept in that area."""
        self.drop(area)
        self.absent |= {aside_name(area, n): e for n, e in files.items() if is_deliverable(e)}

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
            deleted = deleted & {name for name, e in self.structure.items() if "deleted" in e}
        with_good, with_any = _folders_of(self.files), _folders_of(changes.files)
        folders = {
            name: version
            for name, version in changes.folders.items()
            if name in with_good
            or (name not in with_any and (is_final or not is_folder_for_a_save(name)))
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
