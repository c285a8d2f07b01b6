"""Lists and places the files of a folder."""

import errno
import itertools
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self


class Version(NamedTuple):
    """Differs whenever a file's content may have changed."""

    size: int
    mtime_ns: int
    inode: int
    link: str = ""  # a symbolic link's target, from the link's own folder
    mode: int = 0

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_size, status.st_mtime_ns, status.st_ino, "", status.st_mode & 0o777)


def scan(folder: Path, *, skip: Callable[[str], bool] = lambda _: False) -> dict[str, Version]:
    """Files, and links that stay inside `folder`, by relative path. `skip` takes a folder's."""
    found: dict[str, Version] = {}
    waiting = [""]
    while waiting:
        parent = waiting.pop()
        # The program may remove anything at any moment.
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder / parent) as items:
            for item in items:
                with suppress(FileNotFoundError):
                    name, status = parent + item.name, item.stat(follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode):
                        found[name] = Version.of(status)
                    elif stat.S_ISDIR(status.st_mode) and not skip(name):
                        waiting.append(f"{name}/")
                    elif item.is_symlink() and (target := inner_target(Path(item), folder)):
                        found[name] = Version(0, 0, 0, link=target)
    return found


def inner_target(link: Path, folder: Path) -> str | None:
    """None for a link that leads nowhere, out of `folder`, or to a folder above itself."""
    target = Path(os.path.realpath(link))
    is_loop = link.parent.resolve().is_relative_to(target)
    if target.exists() and target.is_relative_to(folder.resolve()) and not is_loop:
        return os.path.relpath(target, link.parent.resolve())
    return None


def place(source: Path, version: Version, destination: Path) -> None:
    """A second name for the same content where the disk allows one, and otherwise a copy."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if version.link:
        destination.symlink_to(version.link)
        return
    try:
        destination.hardlink_to(source)
    except OSError as error:
        if error.errno == errno.EEXIST:
            raise
        shutil.copy2(source, destination)


def write_atomically(path: Path, content: bytes) -> None:
    """A reader, or a crash, finds the old file or the new one, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def numbered(path: Path) -> Iterator[Path]:
    """The path, and then the names that a file takes when that one is in use."""
    yield path
    yield from (path.with_stem(f"{path.stem} ({number})") for number in itertools.count(1))


def state_of_file(path: Path) -> str:
    """Differs once anyone has changed or replaced it. Empty if there is no such file."""
    with suppress(OSError):
        return " ".join(map(str, Version.of(path.lstat())[:3]))
    return ""


def remove_with_empty_folders(path: Path, *, up_to: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # at the first that isn't empty
        for folder in itertools.takewhile(lambda folder: folder != up_to, path.parents):
            folder.rmdir()


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
