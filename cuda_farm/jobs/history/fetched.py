"""Fetches a job's files into a folder again and again, and tells them from the user's own."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from cuda_farm.core.files import numbered, remove_with_empty_folders, state_of_file
from cuda_farm.core.layout import STATE, fetched_record
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.job_files import Content

FILES_AT_ONCE = 8


def kept_notice(path: Path) -> Notice:
    return Notice(f"Keeping your {path}. The job's goes beside it, with a number.")


class FetchedFiles:
    """A file stays ours, to replace or remove, until anyone else changes it."""

    def __init__(self, folder: Path, job_id: str) -> None:
        self.folder, self._subject = folder, f"fetched {job_id} {os.path.realpath(folder)}"
        # A local run's task must know them too, when it delivers its own.
        self._own_record = fetched_record(folder) if (folder / STATE).is_dir() else None
        # By its path: the job's name for it, its content's version, and how it was left.
        known: dict[str, list[str]] = self._read_record().get("files", {})
        self._ours = {path: each for path, each in known.items() if each[2] == self._state(path)}
        self._has_changed = False
        self._drafts: Path | None = None

    @classmethod
    @contextmanager
    def at(cls, folder: Path, job_id: str) -> Iterator[Self]:
        files = cls(folder, job_id)
        try:
            yield files
        finally:
            if files._drafts:
                shutil.rmtree(files._drafts, ignore_errors=True)
            if files._has_changed:
                files._write_record()

    def __contains__(self, path: str) -> bool:
        return path in self._ours

    def fetch(self, files: Mapping[str, Content], emit: Emit) -> None:
        """All arrive before any is put in place, so that a checkpoint is never of two saves."""
        places = {name: self._place_for(name, content) for name, content in files.items()}
        wanted = {name: place for name, place in places.items() if place}
        if wanted and not self._drafts:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._drafts = Path(tempfile.mkdtemp(prefix=f"{STATE}-", dir=self.folder))
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            drafts = list(pool.map(lambda name: self._draft(name, files[name]), wanted))
        for (name, place), draft in zip(wanted.items(), drafts, strict=True):
            if place != name and place not in self._ours:
                emit(kept_notice(self.folder / name))
            (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(self.folder / place)
            self._ours[place] = [name, files[name].version, self._state(place)]
            self._has_changed = True

    def remove(self, is_outdated: Callable[[str], bool]) -> None:
        """Those of ours that the job no longer has, such as a checkpoint that it has deleted."""
        for place in [place for place, (name, *_) in self._ours.items() if is_outdated(name)]:
            del self._ours[place]
            self._has_changed = True
            remove_with_empty_folders(self.folder / place, up_to=self.folder)

    def _place_for(self, name: str, content: Content) -> str | None:
        """None if it is there already."""
        for place in (each.as_posix() for each in numbered(Path(name))):
            path = self.folder / place
            if (own := self._ours.get(place)) and own[0] == name:
                return None if own[1] == content.version else place
            if not os.path.lexists(path):
                break
            if content.link:
                if path.is_symlink() and str(path.readlink()) == content.link:
                    return None
            elif path.is_file() and content.is_in(path):
                return None
        return place

    def _draft(self, name: str, content: Content) -> Path:
        """It is kept for another try, should a running job replace one of the others meanwhile."""
        assert self._drafts
        draft = self._drafts / hashlib.sha256(os.fsencode(name + content.version)).hexdigest()
        if content.link and not draft.is_symlink():
            draft.symlink_to(content.link)
        elif not os.path.lexists(draft):
            content.write_to(draft.with_suffix(".part"))
            draft.with_suffix(".part").replace(draft)
        return draft

    def _state(self, place: str) -> str:
        return state_of_file(self.folder / place)

    def _read_record(self) -> dict[str, Any]:
        if not self._own_record:
            return receipts.details(self._subject)
        with suppress(OSError, ValueError):
            return dict(json.loads(self._own_record.read_bytes()))
        return {}

    def _write_record(self) -> None:
        if self._own_record:
            self._own_record.write_text(json.dumps({"files": self._ours}))
        else:
            receipts.remember(self._subject, {"files": self._ours})
