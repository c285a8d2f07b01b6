"""Which files of a folder count as code, and how a worker copies them."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from cuda_farm.core.layout import EMPTY_FOLDER_MARK, holds_run

CLUTTER = {".git", ".hg", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"}


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def is_clutter(path: Path) -> bool:
    return path.name in CLUTTER


def copy_code(source: Path, destination: Path, *, is_chosen: bool = False) -> None:
    """`is_chosen` says that the client has already left out what shouldn't travel."""
    shutil.copytree(
        source,
        destination,
        ignore=shutil.ignore_patterns(EMPTY_FOLDER_MARK) if is_chosen else _left_out,
        copy_function=copy_file,
        ignore_dangling_symlinks=True,
        dirs_exist_ok=True,
    )
    for folder, _, _ in os.walk(destination):  # a copy of a read-only folder is read-only too
        Path(folder).chmod(0o755)


def files_to_copy(source: Path) -> Iterator[str]:
    """Those that `copy_code` takes of a folder that no client has chosen from."""
    for parent, folders, files in os.walk(source):
        unwanted = _left_out(parent, [*folders, *files])
        folders[:] = [name for name in folders if name not in unwanted]
        paths = (Path(parent, name) for name in files if name not in unwanted)
        yield from (path.relative_to(source).as_posix() for path in paths if path.is_file())


def _left_out(parent: str, names: list[str]) -> list[str]:
    paths = [Path(parent, name) for name in names]
    return [
        path.name
        for path in paths
        if path.name == EMPTY_FOLDER_MARK
        or is_clutter(path)
        or (path.is_dir() and (is_environment(path) or holds_run(path)))
    ]


def copy_file(source: str, destination: str) -> None:
    """Job attachments drop the execute bit, so it is put back on whatever can be executed."""
    shutil.copyfile(source, destination)
    status = Path(source).stat()
    with Path(destination).open("rb") as file:
        is_program = file.read(4).startswith((b"#!", b"\x7fELF"))
    Path(destination).chmod(0o755 if is_program else 0o644)
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))
