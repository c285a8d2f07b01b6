"""What a resumed program is told of its checkpoint, and its rewound logs."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cuda_farm.core.files import Version
from cuda_farm.core.layout import (
    BEFORE_EDITS,
    CHECKPOINT,
    IGNORED_CHECKPOINT,
    delivered_name,
)
from cuda_farm.store.snapshot import SaveNote, Snapshot
from cuda_farm.worker.checkpoints.save_files import checkpoint_among
from cuda_farm.worker.checkpoints.slots import step_folder
from cuda_farm.worker.environments.trial_folders import TrialFolders

MAX_NAMED_FILES = 5
MAX_QUOTED_BYTES = 120
_BESIDE_A_MODEL = re.compile(r"/(optim|sched|rng|replay)[^/]*$", re.IGNORECASE)
IGNORED = (
    "The program saved without having read its checkpoint, so it seems to have started over. That "
    f"checkpoint is kept as {IGNORED_CHECKPOINT}/. If the program needs an option to continue, "
    "give it with --on-resume."
)


def latest_in(save: Mapping[str, Version]) -> str:
    """The newest numbered folder if there is one, or else the newest of the model's files."""
    files = {name: v for name, v in (checkpoint_among(save) or save).items() if not v.link}
    if in_folders := [name for name in files if step_folder(name)]:
        return step_folder(max(in_folders, key=lambda name: files[name].mtime_ns))
    files = {n: v for n, v in files.items() if not _BESIDE_A_MODEL.search(n)} or files
    largest = max((version.size for version in files.values()), default=0)
    large = (name for name, version in files.items() if version.size >= largest / 2)
    return max(
        large, key=lambda n: ("best" not in n.lower(), files[n].mtime_ns), default=CHECKPOINT
    )


def note_of(
    state: Mapping[str, Version], folders: TrialFolders, *, log_bytes: int, is_provisional: bool
) -> SaveNote:
    last_lines = b""
    with suppress(FileNotFoundError), folders.log.open("rb") as log:
        start = log.seek(max(0, log_bytes - 10 * MAX_QUOTED_BYTES))
        last_lines = log.read(log_bytes - start)
    lines = [line for line in last_lines.splitlines() if line.strip() and b"openjd_" not in line]
    return {
        "name": latest_in(state),
        "saved_at": max((version.mtime_ns for version in state.values()), default=0) / 1e9,
        "provisional": is_provisional,
        "log_bytes": log_bytes,
        "last_line": b"".join(lines[-1:])[:MAX_QUOTED_BYTES].decode(errors="ignore").strip(),
    }


def described(note: SaveNote) -> str:
    if "name" not in note:
        return "its last save"
    when = f"{datetime.fromtimestamp(note['saved_at'], UTC):%Y-%m-%d %H:%M:%S} UTC"
    after = f", after the line `{note['last_line']}`" if note.get("last_line") else ""
    first = " (provisional: nothing shows that this save was over)" * note.get("provisional", False)
    return f"{delivered_name(note['name'])}, saved at {when}{after}{first}"


def about_edits(names: Sequence[str], *, kept: bool) -> Iterator[str]:
    for name in names[:MAX_NAMED_FILES]:
        yield f"You have changed {delivered_name(name)} since, so the program gets your version."
    if names[MAX_NAMED_FILES:]:
        yield f"The same goes for {len(names) - MAX_NAMED_FILES:,} more files."
    if kept:
        yield f"The run's own version is kept in {BEFORE_EDITS}/."


def newest_save(own: SaveNote, hooked: SaveNote | None) -> SaveNote:
    if not hooked or (own.get("is_checkpoint") and own.get("saved_at", 0) > hooked["saved_at"]):
        return own
    return hooked


def rewind_appended_logs(
    folders: TrialFolders, snapshot: Snapshot, *, apart_from: Collection[str] = ()
) -> None:
    """Cuts logs back, so that they tell of no work that the restored files lack."""
    note = newest_save(snapshot["save"], snapshot.get("hooked"))
    for name, size in (*note.get("log_limits", {}).items(), *note.get("log_sizes", {}).items()):
        path = folders.locate(name)
        if name not in apart_from and path.is_file() and path.stat().st_size > size:
            with path.open("rb+") as log:
                log.seek(max(0, size - 1))
                if not size or log.read(1) == b"\n":  # or it has been rewritten, not appended to
                    log.truncate(size)


def rewind_log(folders: TrialFolders, size: int | None) -> None:
    """The lines beyond `size` tell of work that will be done again."""
    if size is not None and folders.log.exists() and folders.log.stat().st_size > size:
        # Delivered files are links to these, so neither is changed in place.
        for path in filter(os.path.exists, (folders.log, folders.rewound_log)):
            Path(shutil.copyfile(path, folders.root / "draft")).replace(path)
        with folders.log.open("rb+") as log, folders.rewound_log.open("ab") as rest:
            log.seek(size)
            shutil.copyfileobj(log, rest)
            log.truncate(size)
