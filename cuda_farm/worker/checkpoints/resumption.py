"""What a resumed program is told of its checkpoint, whether it reads it, and its rewound log."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cuda_farm.core.files import Version, empty
from cuda_farm.core.layout import CHECKPOINT, IGNORED_CHECKPOINT
from cuda_farm.core.records import SaveNote
from cuda_farm.worker.checkpoints.save_detection import state_of
from cuda_farm.worker.checkpoints.slots import step_folder
from cuda_farm.worker.environments.trial_folders import TrialFolders

MAX_QUOTED_BYTES = 120
MAX_WATCHED_FILES = 1000
_BESIDE_A_MODEL = re.compile(r"/(optim|sched|rng|replay)[^/]*$", re.IGNORECASE)
IGNORED = (
    "The program saved without having read its checkpoint, so it seems to have started over. That "
    f"checkpoint is kept as {IGNORED_CHECKPOINT}/. If the program needs an option to continue, "
    "give it with --on-resume."
)


def latest_in(state: Mapping[str, Version]) -> str:
    """The newest numbered folder if there is one, or else the newest of the model's files."""
    files = {name: version for name, version in state.items() if not version.link}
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
    after = f", after the line `{note['last_line']}`" if note["last_line"] else ""
    first = " (provisional: nothing shows that this save was over)" if note["provisional"] else ""
    return f"{note['name']}, saved at {when}{after}{first}"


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


class ReadCheck:
    """Tells by their access times whether a program read its restored files.

    Each gets a second name, since the program may replace it. On a disk that keeps no access
    times, they count as read.
    """

    def __init__(self, folders: TrialFolders) -> None:
        self._folder, self._can_tell = folders.root / "restored", False
        state = state_of(folders.scan_checkpoint())
        largest = max((version.size for version in state.values()), default=0)
        large = [name for name, v in state.items() if largest and v.size >= largest / 10]
        with suppress(OSError):
            empty(self._folder)
            (probe := self._folder / "probe").write_bytes(b".")
            os.utime(probe, ns=(0, 1))
            probe.read_bytes()
            keeps_times = probe.stat().st_atime_ns > 0
            probe.unlink()
            for number, name in enumerate(large[:MAX_WATCHED_FILES]):
                (self._folder / str(number)).hardlink_to(folders.locate(name))
                os.utime(folders.locate(name), ns=(0, state[name].mtime_ns))
            self._can_tell = keeps_times and 0 < len(large) <= MAX_WATCHED_FILES

    def was_ignored(self) -> bool:
        """Ask once, and before reading those files yourself."""
        answer = self._can_tell and not any(p.stat().st_atime_ns for p in self._folder.iterdir())
        shutil.rmtree(self._folder, ignore_errors=True)
        return answer
