"""What a trial has written at one moment, as the store holds it."""

import itertools
import posixpath
from collections.abc import Iterable
from typing import NotRequired, TypedDict

from cuda_farm.core import layout
from cuda_farm.core.records import Stamp, TaskRecord, TrialRecord

FORMAT = 2
# Stands in `replaces` where a snapshot of format 1 didn't record it.
UNKNOWN = "unknown"
# Where two files would be delivered under one name, the earlier area's keeps it.
_AREAS = (layout.LOG, layout.REWOUND_LOG, layout.CHECKPOINT, *layout.ASIDE, layout.OUTPUT)


Part = tuple[str, int, int]  # an object, and the size and offset of a span of it


class Place(TypedDict, total=False):
    """Where a file's content is, unless it is the one object that its hash names."""

    pack: str  # an object that holds many small files
    offset: int
    parts: list[Part]  # that make up a growing log, or a patched file


class FileEntry(Place, total=False):
    """A file, a symbolic link, a folder, or the deletion of something that came with the code."""

    hash: str
    size: int
    mtime_ns: int
    mode: int
    link: str
    loose: bool  # a link that leads nowhere, or out of its folder, and so isn't delivered
    folder: bool
    deleted: bool
    replaces: str  # the hash of the project's file of that name, which the program changed


Manifest = dict[str, FileEntry]  # by a name that starts with its area, such as `checkpoint/`


class SaveNote(TypedDict, total=False):
    """Describes the program's last whole save."""

    name: str  # its main file or folder
    saved_at: float
    provisional: bool  # a first save, which the program hadn't gone on from
    is_checkpoint: bool  # it looks like something to continue from, and not just like settings
    log_bytes: int  # the length of output.log at the time
    last_line: str
    log_sizes: dict[str, int]  # the length of each log that is appended with each save
    # The length of any log before the first file that the snapshot leaves out, which it may list.
    log_limits: dict[str, int]


class StoredPattern(TypedDict):
    """What the program's saves look like."""

    groups: list[list[str]]  # the files that it saves together, in its order
    in_place: list[str]  # names whose numbers aren't steps
    marked: NotRequired[bool]  # it says when a save is complete


class MadeBy(Stamp):
    attempt: int
    commit: NotRequired[str]
    began_at: NotRequired[str]  # as a trial's record has it


class Snapshot(TypedDict):
    files: Manifest
    saved: list[str]  # those of `files` that are one save, all of one moment
    save: SaveNote
    hooked: NotRequired[SaveNote]  # the newest save that a framework hook made
    lacks: NotRequired[list[str]]  # large files that were left for the next commit
    # These are added when it is committed.
    id: NotRequired[str]
    parent: NotRequired[str | None]
    made_by: NotRequired[MadeBy]


class TrialState(TypedDict):
    """`trials/KEY` in the store."""

    format: int
    attempt: int  # the one that may commit. A later attempt has a higher number.
    snapshots: list[Snapshot]  # the newest first
    pattern: NotRequired[StoredPattern]
    result: NotRequired[TrialRecord]  # once the trial has ended
    delivered: NotRequired[Manifest]  # format 1 listed an ended trial's files a second time


def save_contents(snapshot: Snapshot) -> set[tuple[str, str]]:
    files = snapshot["files"]
    return {(name, files[name].get("hash") or files[name]["link"]) for name in snapshot["saved"]}


def is_deliverable(entry: FileEntry) -> bool:
    return "hash" in entry or ("link" in entry and not entry.get("loose"))


def delivered_files(state: TrialState, plan: TaskRecord, *, has_ended: bool) -> Manifest:
    """A trial's newest files, by their paths in its output folder."""
    if has_ended and "delivered" in state:
        return state["delivered"]
    files = {
        n: entry for n, entry in state["snapshots"][0]["files"].items() if is_deliverable(entry)
    }
    # A bundle's own program delivers what it chooses to, and its checkpoint isn't among that.
    with_checkpoint = not (has_ended and plan.get("has_details"))
    paths = delivered_paths(files, with_checkpoint=with_checkpoint)
    return {path: files[name] for name, path in paths.items()}


def delivered_paths(names: Iterable[str], *, with_checkpoint: bool) -> dict[str, str]:
    """Each file's path in its trial's output folder. A name that is taken gets a number."""

    def rank(name: str) -> tuple[int, str]:
        area = layout.area_of(name)
        return _AREAS.index(area) if area in _AREAS else len(_AREAS), name

    left_out = (
        *layout.UNDELIVERED,
        *(() if with_checkpoint else (layout.CHECKPOINT, *layout.ASIDE)),
    )
    paths: dict[str, str] = {}
    is_folder: dict[str, bool] = {}
    for name in sorted(names, key=rank):
        if layout.area_of(name) not in left_out:
            parts, path = layout.delivered_name(name).split("/"), ""
            for depth, part in enumerate(parts, 1):
                path = _free_path(path, part, is_folder, for_folder=depth < len(parts))
            paths[name] = path
    return paths


def _free_path(parent: str, part: str, is_folder: dict[str, bool], *, for_folder: bool) -> str:
    path, numbers = posixpath.join(parent, part), itertools.count(1)
    while path in is_folder and not (for_folder and is_folder[path]):
        stem, suffix = posixpath.splitext(part)
        path = posixpath.join(parent, f"{stem[:60]} ({next(numbers)}){suffix}")
    is_folder[path] = for_folder
    return path
