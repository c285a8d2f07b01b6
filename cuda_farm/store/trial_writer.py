"""One attempt's hold on a trial in the store: it restores snapshots, and commits new ones.

Content goes up first and the trial's state last, in one write that is conditional on the one
before. So a restore always finds whole snapshots, and an attempt that the service has given up
for lost can't replace the work of its successor.
"""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

from cuda_farm.core.errors import ServiceError, Unreachable
from cuda_farm.core.file_kinds import is_log
from cuda_farm.core.records import TrialRecord
from cuda_farm.store.objects import Damaged, Locate, Objects, for_each, objects_of
from cuda_farm.store.run import TRIALS, Run
from cuda_farm.store.snapshot import (
    FORMAT,
    FileEntry,
    MadeBy,
    Manifest,
    Place,
    Snapshot,
    StoredPattern,
    TrialState,
    save_contents,
)
from cuda_farm.store.store import MIN_SHARED_BYTES
from cuda_farm.store.upload_meter import UploadMeter

KEPT_SNAPSHOTS = 2
_CONTENT_KEYS = ("files", "saved", "save", "hooked", "lacks")


class Superseded(Exception):
    """A later attempt has taken the trial over."""


class TrialWriter:
    """The snapshots that it takes and gives don't say where their content is. It keeps track."""

    def __init__(self, run: Run, key: str, *, commit: str = "") -> None:
        self._run, self._key, self._commit = run, key, commit
        self._objects = run.objects(key)
        # The clock orders two attempts only if the first had stored nothing when the second began.
        self._state = TrialState(format=FORMAT, attempt=time.time_ns() // 1000, snapshots=[])
        self._tag: str | None = None
        self._last: Snapshot | None = None  # the one that was last restored or committed
        self._stored: set[str] = set()  # the objects in this run's store
        self._places: dict[str, tuple[Objects, Place]] = {}  # by the content's hash
        self.pattern: StoredPattern | None = None
        self.earlier_result: TrialRecord | None = None  # of the state that it took over
        self.began_at: str | None = None  # as a trial's record has it
        self.meter = UploadMeter()

    @property
    def has_stored(self) -> bool:
        return bool(self._state["snapshots"])

    def has(self, entry: FileEntry) -> bool:
        """Whether its content needn't be sent."""
        return "hash" not in entry or entry["hash"] in self._places

    def take_over(self) -> list[Snapshot]:
        """Shuts out earlier attempts. Returns the newest snapshot, then one with an older save."""
        found: list[Snapshot] = []
        for run in (run for run in self._run.chain if self._key in run.trial_keys()):
            state = self._take_over_own() if run is self._run else run.trial_state(self._key)
            if state and not found:
                self.earlier_result = state.get("result")
            objects = self._objects if run is self._run else run.objects(self._key)
            for snapshot in state["snapshots"] if state else ():
                if not found or has_another_save(snapshot, found[-1]):
                    found.append(self._without_places(snapshot, objects))
            self.pattern = self.pattern or (state.get("pattern") if state else None)
            if len(found) >= KEPT_SNAPSHOTS:
                break
        if found and self._is_outdated_result(found[0]):
            found, self.pattern = [], None
        self._last = found[0] if found else None
        self.began_at = self._other_work_in(found[0]) if found else None
        return found[:KEPT_SNAPSHOTS]

    def _is_outdated_result(self, snapshot: Snapshot) -> bool:
        """With no checkpoint, its files could only pass for the results of the new code or data."""
        result, stamp = self.earlier_result, self._run.stamp
        if not (result and stamp and result["status"] in ("succeeded", "pruned")):
            return False
        is_same_command = result["command"] == stamp["command"]
        return is_same_command and not _has_checkpoint(snapshot)

    def _other_work_in(self, snapshot: Snapshot) -> str | None:
        made_by = snapshot.get("made_by")
        if made_by and "began_at" in made_by:
            return made_by["began_at"]
        is_same = made_by and self._run.stamp and made_by.get("work") == self._run.stamp.get("work")
        if is_same or not _has_checkpoint(snapshot):
            return None
        return made_by.get("commit", "") if made_by else ""

    def fetch(self, manifest: Manifest, locate: Locate) -> list[str]:
        """As `Objects.fetch` does, from whichever run has each file."""
        by_source: dict[Objects, Manifest] = defaultdict(dict)
        for name, entry in manifest.items():
            if "hash" not in entry:
                by_source[self._objects][name] = entry
            elif found := self._places.get(entry["hash"]):
                by_source[found[0]][name] = entry | found[1]  # type: ignore[assignment]
            else:
                raise Damaged(f"{name} is missing")
        edited = []
        try:
            # Links are among this run's own, and must come last.
            for source in sorted(by_source, key=lambda source: source is self._objects):
                edited += source.fetch(by_source[source], locate)
        except Damaged as error:
            self._forget(error.objects)
            raise
        self._forget({manifest[name]["hash"] for name in edited})
        return edited

    def commit(
        self,
        snapshot: Snapshot,
        paths: Mapping[str, Path] | None = None,
        *,
        pattern: StoredPattern | None = None,
        result: TrialRecord | None = None,
    ) -> None:
        """`paths` has the content that the store lacks, by its hash. Raises Superseded."""
        last, kept = self._last, self._state["snapshots"]
        is_same = last is not None and all(snapshot.get(k) == last.get(k) for k in _CONTENT_KEYS)
        if not result and (is_same if kept else not snapshot["files"]):
            return
        self._send(snapshot["files"], paths or {}, is_last=result is not None)
        new = self._with_places(snapshot)
        if not snapshot["saved"] or (result and result["status"] == "succeeded"):
            kept = []
        elif kept and not _pushes_back(new, kept[0]):
            kept = kept[1:]
        state = self._state | {"snapshots": [new, *kept][:KEPT_SNAPSHOTS]}
        state |= {"pattern": pattern} if pattern else {}
        self._write(state | {"result": result} if result else state)
        self._last = snapshot | {"id": new["id"]}

    def unused_objects(self, *, apart_from: Manifest) -> list[str]:
        """Those that neither a stored snapshot nor that manifest needs. `has` forgets them."""
        entries = [e for each in self._state["snapshots"] for e in each["files"].values()]
        entries += [self._placed(e) for e in apart_from.values() if self.has(e)]
        unused = self._stored - {name for entry in entries for name in objects_of(entry)}
        self._forget(unused)
        return sorted(unused)

    def delete(self, objects: list[str]) -> None:
        with suppress(ServiceError):  # failing to delete only costs storage
            for_each(self._objects.store.delete, objects)

    def share(self, entry: FileEntry, delivered: Path) -> None:
        """Lets a committed file and its delivered twin be sent, or kept, only once."""
        is_large = entry.get("size", 0) >= MIN_SHARED_BYTES
        if is_large and objects_of(self._placed(entry)) == [entry["hash"]]:
            self._objects.store.share(entry["hash"], delivered)

    def _take_over_own(self) -> TrialState | None:
        while found := self._run.store.read_tagged(f"{TRIALS}/{self._key}"):
            state: TrialState = json.loads(found[0])
            state["attempt"] = max(self._state["attempt"], state["attempt"] + 1)
            if tag := self._replace(state, found[1]):
                self._state, self._tag = state, tag
                self._stored = set(self._objects.store.all_keys())
                return state
        return None

    def _write(self, state: TrialState) -> None:
        while not (tag := self._replace(state, self._tag)):
            found = self._run.store.read_tagged(f"{TRIALS}/{self._key}")
            attempt = json.loads(found[0])["attempt"] if found else 0
            if attempt > state["attempt"]:
                raise Superseded("a later attempt has taken the trial over")
            self._tag = found[1] if found else None
            if attempt < state["attempt"]:
                # That one may have left objects behind, and deleted some that both had sent.
                listed = set(self._objects.store.all_keys())
                self._forget(lost := self._stored - listed)
                self._stored = listed
                if lost:
                    raise Unreachable("an earlier attempt has deleted some of its files")
        self._state, self._tag = state, tag

    def _replace(self, state: TrialState, tag: str | None) -> str | None:
        content = json.dumps(state, separators=(",", ":")).encode()
        return self._run.store.replace(f"{TRIALS}/{self._key}", content, tag)

    def _send(self, files: Manifest, paths: Mapping[str, Path], *, is_last: bool) -> None:
        self._inherit(entry for entry in files.values() if self.has(entry))
        before = self._state["snapshots"][0]["files"] if self.has_stored else {}
        whole: dict[str, tuple[Path, int]] = {}
        for name, entry in sorted(files.items()):
            if self.has(entry):
                continue
            if not (path := paths.get(entry["hash"])):
                raise Damaged(f"{name} is missing")
            earlier = before.get(name, FileEntry())
            may_have_grown = is_log(name) and "hash" in earlier and self.has(earlier)
            if may_have_grown and (end := self._objects.send_end(path, earlier)):
                self._note_sent(entry["hash"], end)
            else:
                whole[entry["hash"]] = path, entry["size"]
        # Only a whole object can be shared with the file that is delivered.
        bases = None if is_last else frozenset(self._stored)
        self._objects.send(whole, self._note_sent, self.meter, bases=bases)

    def _inherit(self, entries: Iterable[FileEntry]) -> None:
        """Copies content from earlier runs, so that this one outlives them."""
        digests = {entry["hash"] for entry in entries if "hash" in entry}
        places = {d: self._places[d] for d in digests if self._places[d][0] is not self._objects}
        sources = {n: source for d, (source, p) in places.items() for n in _objects_at(d, p)}

        def copy(name: str) -> None:
            if not self._objects.store.copy(name, sources[name].store):
                raise Damaged("a file of the earlier run is missing", [name])
            self._stored.add(name)

        try:
            for_each(copy, sorted(sources.keys() - self._stored))
        except Damaged as error:
            self._forget(error.objects)
            raise
        for digest, (_, place) in places.items():
            self._note_sent(digest, place)

    def _note_sent(self, digest: str, place: Place) -> None:
        self._stored.update(_objects_at(digest, place))
        self._places[digest] = self._objects, place

    def _forget(self, objects: set[str]) -> None:
        self._stored -= objects
        for digest, (_, place) in list(self._places.items()) if objects else ():
            if not objects.isdisjoint(_objects_at(digest, place)):
                del self._places[digest]

    def _placed(self, entry: FileEntry) -> FileEntry:
        place = self._places[entry["hash"]][1] if "hash" in entry else Place()
        return cast(FileEntry, entry | place)

    def _without_places(self, snapshot: Snapshot, objects: Objects) -> Snapshot:
        files, places = {name: e.copy() for name, e in snapshot["files"].items()}, self._places
        for entry in files.values():
            place = Place()
            if "pack" in entry:
                place = {"pack": entry.pop("pack"), "offset": entry.pop("offset")}
            elif "parts" in entry:
                place = {"parts": entry.pop("parts")}
            if "hash" in entry and entry["hash"] not in places:
                places[entry["hash"]] = objects, place
        return snapshot | {"files": files}

    def _with_places(self, snapshot: Snapshot) -> Snapshot:
        assert self._run.stamp
        made_by = cast(MadeBy, {**self._run.stamp, "attempt": self._state["attempt"]})
        if self.began_at is not None:
            made_by["began_at"] = self.began_at
        return snapshot | {
            "files": {name: self._placed(entry) for name, entry in snapshot["files"].items()},
            "id": uuid.uuid4().hex[:16],
            "parent": self._last.get("id") if self._last else None,
            "made_by": made_by | {"commit": self._commit} if self._commit else made_by,
        }


def _objects_at(digest: str, place: Place) -> list[str]:
    return objects_of(cast(FileEntry, {"hash": digest, **place}))


def _has_checkpoint(snapshot: Snapshot) -> bool:
    return snapshot["save"].get("is_checkpoint", False) or "hooked" in snapshot


def has_another_save(snapshot: Snapshot, other: Snapshot) -> bool:
    return bool(snapshot["saved"]) and not save_contents(snapshot) <= save_contents(other)


def _pushes_back(new: Snapshot, newest: Snapshot) -> bool:
    """Neither a growing log nor the next part of a first save may push out the older save."""
    is_same_first = new["save"].get("provisional") and newest["save"].get("provisional")
    return bool(newest["saved"]) and not is_same_first and has_another_save(new, newest)
