"""Chooses which of a trial's files make up its save. The others are each judged alone."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cuda_farm.core.file_kinds import is_named_as_save, looks_like_checkpoint, may_be_saved
from cuda_farm.core.files import Version
from cuda_farm.core.layout import CHECKPOINT, area_of
from cuda_farm.worker.checkpoints.slots import step_folder, without_steps

# More files of one type in a folder are a data set or results. Numbers don't make names differ.
MAX_DIFFERENT_NAMES, MAX_FILES = 32, 2000
# A save's small files are written within this long of its large ones. An evaluation's aren't.
BESIDE_NS = 5 * 10**9


class SaveFiles:
    """`known` are the slots of the program's earlier saves."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._beside = set(known)
        self._names: frozenset[str] = frozenset()
        self._candidates: list[str] = []

    def among(self, files: Mapping[str, Version], *, marks_its_saves: bool) -> dict[str, Version]:
        """A program that uses CHECKPOINT_DIR, or marks its saves, has said where to look."""
        if self._names != files.keys():
            self._candidates = _without_collections(filter(may_be_saved, files))
            self._names = frozenset(files)
        names = [name for name in self._candidates if name in files]
        declared = [name for name in names if area_of(name) == CHECKPOINT]
        if declared and marks_its_saves:
            names = declared
        elif declared or marks_its_saves:
            names = list(filter(is_named_as_save, names))
        elif main := {name: files[name] for name in names if is_named_as_save(name)}:
            names = [
                name for name in names if name in main or self._is_beside(name, files[name], main)
            ]
        return {name: files[name] for name in names}

    def _is_beside(self, name: str, version: Version, main: Mapping[str, Version]) -> bool:
        """Once it has been written with those files, in their folder or above it, it stays so."""
        folder = posixpath.dirname(name) + "/"
        if without_steps(name) not in self._beside and any(
            other.startswith(folder)
            and (version.link or abs(v.mtime_ns - version.mtime_ns) < BESIDE_NS)
            for other, v in main.items()
        ):
            self._beside.add(without_steps(name))
        return without_steps(name) in self._beside


def checkpoint_among(save: Mapping[str, Version]) -> dict[str, Version]:
    """Those in CHECKPOINT_DIR or, if it has none, those that look most like a checkpoint."""
    for is_wanted in (lambda n: area_of(n) == CHECKPOINT, is_named_as_save, looks_like_checkpoint):
        if found := {name: version for name, version in save.items() if is_wanted(name)}:
            return found
    return {}


def is_folder_for_a_save(name: str) -> bool:
    """As `checkpoint-400` is. While it is empty, a program would take it for its newest save."""
    return bool(step_folder(f"{name.rpartition('/')[2]}/"))


def _without_collections(names: Iterable[str]) -> list[str]:
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        alike[posixpath.dirname(name), posixpath.splitext(name)[1]].append(name)
    return [
        name
        for (folder, _), group in alike.items()
        if area_of(folder) == CHECKPOINT
        or (
            len(group) <= MAX_FILES
            and len({re.sub(r"[\da-f]{6,}|\d+", "", n) for n in group}) <= MAX_DIFFERENT_NAMES
        )
        for name in group
    ]
