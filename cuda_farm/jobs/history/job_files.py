"""A job's files, wherever they are: in its store, or in a folder on this machine."""

import filecmp
import os
import posixpath
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Protocol

from cuda_farm.core import layout
from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.core.files import Version, scan
from cuda_farm.core.hashes import has_content
from cuda_farm.report.stored import StoredTrial
from cuda_farm.store.snapshot import FileEntry


@dataclass(frozen=True)
class JobFile:
    path: str  # in the job's output folder
    size: int
    # A first save, which the program hadn't gone on from, and which may lack files.
    provisional: bool = False


class Content(Protocol):
    @property
    def size(self) -> int: ...
    @property
    def version(self) -> str: ...
    @property
    def link(self) -> str: ...
    def write_to(self, path: Path) -> None: ...
    def is_in(self, path: Path) -> bool: ...


@dataclass(frozen=True)
class InStore:
    trial: StoredTrial
    name: str

    @property
    def entry(self) -> FileEntry:
        return self.trial.files[self.name]

    @property
    def size(self) -> int:
        return self.entry.get("size", 0)

    @property
    def version(self) -> str:
        return self.entry.get("hash") or self.link

    @property
    def link(self) -> str:
        return self.entry.get("link", "")

    def write_to(self, path: Path) -> None:
        self.trial.objects.fetch({self.name: self.entry}, lambda _: path)

    def is_in(self, path: Path) -> bool:
        return path.stat().st_size == self.size and has_content(path, self.version)


@dataclass(frozen=True)
class OnDisk:
    path: Path
    found: Version

    @property
    def size(self) -> int:
        return self.found.size

    @property
    def version(self) -> str:
        return str(self.found)

    @property
    def link(self) -> str:
        return self.found.link

    def write_to(self, path: Path) -> None:
        shutil.copy2(self.path, path)

    def is_in(self, path: Path) -> bool:
        return filecmp.cmp(self.path, path)


def files_in(folder: Path) -> dict[str, Content]:
    if folder.is_file():
        return {folder.name: OnDisk(folder, Version.of(folder.stat()))}
    found = scan(folder, skip=lambda name: name.startswith(layout.STATE))
    return {name: OnDisk(folder / name, version) for name, version in found.items()}


def trial_of(name: str) -> str | None:
    match name.split("/"):
        case [layout.TRIALS, trial, *_]:
            return trial
        case [layout.STEPS, step, layout.TRIALS, trial, *_]:
            return f"{step}/{trial}"
    return None


def files_of(trials: Iterable[StoredTrial], *, delivered: Iterable[str]) -> dict[str, InStore]:
    """Less the trials that have files among `delivered`, which are then the final ones."""
    done = set(map(trial_of, delivered))
    files = {
        f"{layout.trial_folder(trial.name)}/{name}": InStore(trial, name)
        for trial in trials
        if trial.name not in done
        for name in trial.files
    }
    return {name: content for name, content in files.items() if _stays_inside(name, content.link)}


def listing(sizes: Mapping[str, int], trials: Iterable[StoredTrial]) -> list[JobFile]:
    doubted = {
        f"{layout.trial_folder(each.name)}/{name}" for each in trials for name in each.provisional
    }
    return [JobFile(name, sizes[name], name in doubted) for name in sorted(sizes)]


def chosen(names: Iterable[str], patterns: Sequence[str]) -> set[str]:
    """Each pattern is a file, a folder or a glob, from the output folder or from a trial's.

    In a pipeline, a step's name may come first.
    """
    names, found = list(names), set[str]()
    for pattern in patterns:
        matching = {name for name in names if matches(name, pattern)}
        if not matching:
            tops = sorted({"/".join(name.split("/")[:3]) for name in names})
            hint = (
                suggestion(pattern, tops) if 0 < len(tops) <= 20 else "`cuda-farm ls` lists them."
            )
            raise FarmError(f"The job has no file {pattern} so far. {hint}")
        found |= matching
    return found if patterns else set(names)


def matches(name: str, pattern: str) -> bool:
    parts, wanted = name.split("/"), PurePosixPath(pattern.replace(os.sep, "/")).parts
    step, inside = (parts[1:2], parts[2:]) if parts[0] == layout.STEPS else ([], parts)
    starts = [parts, [*step, *inside]]
    if inside[:1] == [layout.TRIALS]:
        starts += [inside[2:], [*step, *inside[2:]], [*parts[: 2 * len(step)], *inside[2:]]]
    return any(
        len(start) >= len(wanted)
        and all(p == w or fnmatchcase(p, w) for p, w in zip(start, wanted, strict=False))
        for start in starts
    )


def _stays_inside(name: str, link: str) -> bool:
    """Whoever can run a job on the queue can write to its store."""
    target = posixpath.normpath(posixpath.join(posixpath.dirname(name), link))
    is_plain = ".." not in name.split("/") and "\\" not in name
    return is_plain and trial_of(target) is not None
