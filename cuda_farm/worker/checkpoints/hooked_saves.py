"""Takes the saves that framework hooks make. Each appears whole, so none needs watching."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from cuda_farm.core.files import Version
from cuda_farm.store.snapshot import FileEntry, Manifest, SaveNote
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.hooks import protocol

# How long a hook's save waits for an earlier save of the program's own to become whole.
MAX_WAIT_SECONDS = 120


class HookedSaves:
    def __init__(self, folders: TrialFolders) -> None:
        self._folders = folders
        self.files: Manifest = {}
        # The program's own save of that moment. A hook's save may name a file in it as the best
        # model, so it stays in the snapshots after the program has deleted it.
        self.beside: Manifest = {}
        self.note = SaveNote()
        self._taken: set[str] = set()
        self._waiting_since: float | None = None

    @property
    def has_changed(self) -> bool:
        return self._names() != self._taken

    @property
    def exist(self) -> bool:
        return bool(self._names())

    def start_from(self, files: Manifest, note: SaveNote, *, beside: Manifest) -> None:
        self.files, self.note, self.beside = files, note, beside if files else {}
        self._taken, self._waiting_since = self._names(), None

    def must_wait_for(self, untaken: Mapping[str, Version]) -> bool:
        """Those are files of the program's own saves. The hook's may depend on the earlier ones."""
        newest = max((v.mtime_ns for v in self._folders.hook_files().values()), default=0)
        self._waiting_since = self._waiting_since or time.monotonic()
        return time.monotonic() - self._waiting_since < MAX_WAIT_SECONDS and any(
            version.mtime_ns <= newest for version in untaken.values() if not version.link
        )

    def take(
        self,
        take: Callable[[str, Version], FileEntry | None],
        *,
        beside: Manifest,
        log_size_at: Callable[[float], int],
    ) -> None:
        """Takes nothing if a save was replaced meanwhile."""
        with suppress(FileNotFoundError):
            names, on_disk = self._names(), self._folders.hook_files()
            files = {name: e for name, v in on_disk.items() if (e := take(name, v))}
            abouts = {
                n: json.loads((self._folders.hook_saves / n / protocol.ABOUT).read_bytes())
                for n in names
            }
            if len(files) < len(on_disk) or names != self._names():
                return
            note = SaveNote()
            if newest := max(abouts.values(), key=lambda about: about["saved_at"], default=None):
                note = SaveNote(name=newest["title"], saved_at=newest["saved_at"])
                is_same = self.note.get("saved_at") == note["saved_at"]
                note = self.note if is_same else note | {"log_bytes": log_size_at(note["saved_at"])}
            self.files, self.note, self.beside = files, note, beside if files else {}
            self._taken, self._waiting_since = names, None

    def drop(self) -> None:
        self.start_from({}, SaveNote(), beside={})

    def _names(self) -> set[str]:
        with suppress(FileNotFoundError):
            return {path.name for path in self._folders.hook_saves.iterdir()}
        return set()
