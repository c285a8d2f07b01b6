"""The last whole version of each of a trial's files: what the next sync will store."""

from collections.abc import Mapping

from cuda_farm.core.files import Version
from cuda_farm.core.layout import CHECKPOINT, area_of
from cuda_farm.core.records import Manifest, SaveNote


class GoodFiles:
    def __init__(self) -> None:
        self.save: Manifest = {}  # the checkpoint's files, all of one moment
        self.versions: Mapping[str, Version] = {}  # those files, as they were on disk
        self.note = SaveNote()
        self.others: Manifest = {}  # outputs and logs, each judged alone
        self.absent: Manifest = {}  # those that only a store or a copy has

    @property
    def manifest(self) -> Manifest:
        return self.absent | self.others | self.save

    @property
    def is_provisional(self) -> bool:
        return self.note.get("provisional", False)

    def keep_save_as(self, area: str) -> None:
        self.drop(area)
        self.absent |= {area + name.removeprefix(CHECKPOINT): e for name, e in self.save.items()}

    def drop(self, area: str) -> None:
        self.absent = {name: e for name, e in self.absent.items() if area_of(name) != area}
        self.others = {name: e for name, e in self.others.items() if area_of(name) != area}
