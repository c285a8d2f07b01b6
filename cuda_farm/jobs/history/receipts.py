"""What this machine has run. It is kept apart, so that output folders hold only outputs."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cuda_farm.config.user_folder import user_folder, writable_folder
from cuda_farm.core.errors import FarmError


def remember(subject: str | Path, details: dict[str, Any] | None = None) -> None:
    """`subject` is a job's ID, a stored spec's ID or an output folder."""
    with suppress(OSError):  # a read-only home folder is no reason to stop a job
        _receipt(subject).parent.mkdir(parents=True, exist_ok=True)
        _receipt(subject).touch(mode=0o600)  # the details name the user's projects
        if details:
            _receipt(subject).write_text(json.dumps(details))


def reserve(folder: Path) -> bool:
    """False if another run has taken this name, even one that hasn't made its folder yet."""
    with suppress(OSError):
        _receipt(folder).parent.mkdir(parents=True, exist_ok=True)
        try:
            _receipt(folder).touch(mode=0o600, exist_ok=False)
        except FileExistsError:
            return False
    return True


def details(subject: str | Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(_receipt(subject).read_bytes()))
    return {}


def is_remembered(subject: str | Path) -> bool:
    return _receipt(subject).exists()


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keeps other commands from starting a job in that output folder meanwhile."""
    with (writable_folder("locks") / _receipt(folder).name).open("w") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise FarmError(
                f"Another run is under way in {folder}: a command is starting it now. Wait for it."
            ) from None
        except OSError:
            pass  # the disk has no locks, and a local task still locks its own folder
        yield


def _receipt(subject: str | Path) -> Path:
    name = os.fsencode(os.path.realpath(subject) if isinstance(subject, Path) else subject)
    return user_folder() / "receipts" / hashlib.sha256(name).hexdigest()
