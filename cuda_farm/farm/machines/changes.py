"""Changes to this machine, each of which can be described before it is made."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core.errors import FarmError

LINES_OF_ERROR = 15


class Change(NamedTuple):
    description: str
    make: Callable[[], object]


def run(*command: object, failure: str = "") -> None:
    words = list(map(str, command))
    # What it creates must be readable by the service's users, whatever root's own umask is.
    result = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/", umask=0o022
    )
    if result.returncode:
        said = (result.stdout + result.stderr).strip().splitlines()[-LINES_OF_ERROR:]
        raise FarmError("\n".join([failure or f"This failed: {shlex.join(words)}", *said]))


def running(purpose: str, *command: object) -> Change:
    return Change(f"{purpose}: {shlex.join(map(str, command))}", lambda: run(*command))


def writing(
    path: Path, text: str, *, purpose: str, mode: int = 0o644, group: str = "root"
) -> list[Change]:
    """Nothing, if the file is already so."""

    def write() -> None:
        make_folder(path.parent)
        # Neither sudo nor systemd reads a file of this name.
        draft = path.with_name(f".{path.name}.draft")
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        draft.write_text(text)
        shutil.chown(draft, "root", group)
        draft.chmod(mode)
        draft.replace(path)

    with suppress(OSError):  # a dry run may not be root
        if path.read_text() == text:
            return []
    return [Change(f"Write {path}, {purpose}", write)]


def make_folder(path: Path, *, owner: str = "", group: str = "", mode: int = 0o755) -> None:
    if not path.exists():
        make_folder(path.parent)
        path.mkdir()
        path.chmod(mode)
    if owner:
        shutil.chown(path, owner, group or owner)
        path.chmod(mode)


def deleting(path: Path) -> list[Change]:
    def delete() -> None:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()

    return [Change(f"Delete {path}", delete)] if os.path.lexists(path) else []
