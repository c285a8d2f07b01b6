"""Sends a trial's good files to the store, one snapshot at a time."""

import threading
from collections.abc import Callable, Collection, Mapping

from cuda_farm.core.files import Version
from cuda_farm.core.records import TrialRecord
from cuda_farm.store.snapshot import Manifest, StoredPattern
from cuda_farm.store.trial_writer import TrialWriter
from cuda_farm.worker.checkpoints import upload_order
from cuda_farm.worker.checkpoints.copies import Copies
from cuda_farm.worker.checkpoints.good_files import GoodFiles


class Committer:
    """`lock` guards what is known to be good. It is never held during an upload."""

    def __init__(
        self, writer: TrialWriter, copies: Copies, good: GoodFiles, lock: threading.Lock
    ) -> None:
        self._writer, self._copies, self._good, self._lock = writer, copies, good, lock
        self.meter = writer.meter
        self.uploading = threading.Lock()  # held from the choice of files to their commit
        self._being_sent: Manifest = {}
        self.is_sending_the_rest = False  # the save has been committed, and other files follow

    @property
    def is_behind(self) -> bool:
        """Whether a save that was taken should be sent now, and not at the next interval."""
        good, has = self._good, self._writer.has
        own = sum(entry["size"] for entry in good.save.values() if not has(entry))
        return self.meter.seconds_for(own) > upload_order.URGENT_SECONDS or not all(
            map(has, good.hooked.files.values())
        )

    @property
    def save_bytes(self) -> int:
        saves = (self._good.save, self._good.hooked.files)
        return max(sum(entry.get("size", 0) for entry in save.values()) for save in saves)

    def deferrable(self, files: Mapping[str, Version]) -> set[str]:
        unsent = {name: v for name, v in files.items() if not self._copies.is_stored(v)}
        return upload_order.can_wait(unsent, self.meter)

    def commit(
        self,
        pattern: Callable[[], StoredPattern],
        *,
        lacking: Collection[str] = (),
        result: TrialRecord | None = None,
    ) -> None:
        with self._lock:
            snapshot, paths = self._good.snapshot(), dict(self._copies.paths)
            self._being_sent = snapshot["files"]
        if lacking:
            snapshot["lacks"] = sorted(lacking)
        try:
            self._writer.commit(snapshot, paths, pattern=pattern(), result=result)
        finally:
            self._being_sent = {}
        with self._lock:
            unused = self._writer.unused_objects(apart_from=self._good.files)
            self.drop_unneeded_copies()
            self._copies.forget_unavailable()
        self._writer.delete(unused)

    def make_way_for(self, save: Mapping[str, Version], *, seconds_left: float) -> float:
        """Gives up an upload that would keep that save out. Returns the time that it needs."""
        under_way = {entry.get("hash") for entry in self._being_sent.values()}
        new = shared = 0
        for version in (v for v in save.values() if not self._copies.is_stored(v)):
            if (entry := self._copies.known(version)) and entry["hash"] in under_way:
                shared += version.size
            else:
                new += version.size
        if upload_order.is_worth_abandoning(
            self.meter, new_bytes=new, shared_bytes=shared, seconds_left=seconds_left
        ):
            self.meter.give_up.set()
        ahead = shared if self.meter.give_up.is_set() else self.meter.remaining_bytes
        return self.meter.seconds_for(ahead + new) if new or shared else 0

    def give_up_the_rest(self) -> None:
        if self.is_sending_the_rest:
            self.meter.give_up.set()

    def drop_unneeded_copies(self) -> None:
        """The caller holds the lock."""
        self._copies.keep_only([*self._good.files.values(), *self._being_sent.values()])
