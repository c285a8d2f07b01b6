"""Chooses the files of the user's code folder that travel with a job."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import click

from cuda_farm.errors import FarmError
from cuda_farm.jobs import receipts
from cuda_farm.worker.console import counted, size_text
from cuda_farm.worker.inputs.code import is_clutter, is_environment
from cuda_farm.worker.layout import EMPTY_FOLDER_MARK, holds_run

MAX_FILES = 100_000
NAMES_SHOWN = 5


@dataclass
class CodeFolder:
    root: Path
    sizes: dict[Path, int] = field(default_factory=dict)  # by relative path
    empty_folders: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def describe(self) -> str:
        text = (
            f"Code: {counted(len(self.sizes), 'file')}, {size_text(self.size)}, from {self.root}."
        )
        if self.left_out:
            names = [path.as_posix() for path in sorted(self.left_out, key=lambda p: len(p.parts))]
            more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
            text += f" Left out: {', '.join(names[:NAMES_SHOWN])}{more}."
        return text

    def largest(self) -> str:
        totals: dict[str, int] = {}
        for path, size in self.sizes.items():
            totals[path.parts[0]] = totals.get(path.parts[0], 0) + size
        names = sorted(totals, key=lambda name: -totals[name])[:3]
        return ", ".join(f"{name} ({size_text(totals[name])})" for name in names)

    def holds(self, relative: Path) -> bool:
        return relative in self.sizes or any(relative in path.parents for path in self.sizes)

    @contextmanager
    def copied(self) -> Iterator[Path]:
        """The deadline client uploads whole folders. The temporary folder may be RAM."""
        parent = Path(click.get_app_dir("cuda-farm"))
        try:
            parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix="upload-", dir=parent)
        except OSError:  # a read-only home folder
            scratch = tempfile.TemporaryDirectory(prefix="cuda-farm-upload-")
        with scratch:
            copy = Path(scratch.name, self.root.name or "code")
            for folder in {Path(), *self.empty_folders, *(path.parent for path in self.sizes)}:
                (copy / folder).mkdir(parents=True, exist_ok=True)
            for folder in self.empty_folders:
                (copy / folder / EMPTY_FOLDER_MARK).touch()
            for path in self.sizes:
                shutil.copy2(self.root / path, copy / path)
            yield copy


def select_code(root: Path, *, named: Collection[Path]) -> CodeFolder:
    """Leaves out what git ignores, environments and earlier runs, but never a `named` file."""
    code = CodeFolder(root)
    _walk(code, root, ignored=_ignored_by_git(root), ancestors=frozenset())
    for path in named:
        if path.is_relative_to(root) and path.is_file():
            code.sizes[path.relative_to(root)] = path.stat().st_size
    code.left_out = [path for path in code.left_out if path not in code.sizes]
    return code


def select_parts(
    root: Path, parts: Mapping[Path, bool], *, without: Collection[Path]
) -> CodeFolder:
    """Only those files and folders of `root`, each with or without what git ignores in it."""
    code = CodeFolder(root)
    for path, is_filtered in sorted(parts.items()):  # a folder comes before what is in it
        if path.is_dir():
            if is_filtered and code.holds(path.relative_to(root)):
                continue
            ignored = _ignored_by_git(path) if is_filtered else set()
            _walk(code, path, ignored=ignored | set(without), ancestors=frozenset())
        else:
            code.sizes[path.relative_to(root)] = path.stat().st_size
    code.left_out = [path for path in dict.fromkeys(code.left_out) if not code.holds(path)]
    return code


def _walk(
    code: CodeFolder, folder: Path, *, ignored: set[Path], ancestors: frozenset[Path]
) -> None:
    ancestors |= {folder.resolve()}
    paths = sorted(folder.iterdir())
    if not paths:
        code.empty_folders.append(folder.relative_to(code.root))
    for path in paths:
        relative = path.relative_to(code.root)
        if is_clutter(path):
            continue
        if path not in ignored and path.is_file():
            code.sizes[relative] = path.stat().st_size
        elif path in ignored or not path.is_dir() or _is_unwanted(path, ancestors):
            code.left_out.append(relative)
        else:
            is_repository = (path / ".git").exists() or path.is_symlink()
            own = _ignored_by_git(path) if is_repository else ignored
            _walk(code, path, ignored=own, ancestors=ancestors)
        if len(code.sizes) > MAX_FILES:
            raise FarmError(
                f"{code.root} holds more than {MAX_FILES:,} files, such as {relative}. List data "
                "in .gitignore and pass it as DataDir or DataUri, or give the code its own folder."
            )


def _is_unwanted(folder: Path, ancestors: frozenset[Path]) -> bool:
    is_loop = any(ancestor.is_relative_to(folder.resolve()) for ancestor in ancestors)
    return is_loop or is_environment(folder) or holds_run(folder) or receipts.is_remembered(folder)


def _ignored_by_git(folder: Path) -> set[Path]:
    if not shutil.which("git"):
        if (folder / ".gitignore").exists():
            raise FarmError(
                f"{folder} has a .gitignore, and git isn't installed to read it. Install git, so "
                "that private files aren't uploaded."
            )
        return set()
    names = _list_ignored(folder)
    # Outside a repository, or in a folder that one ignores whole, its own .gitignore still counts.
    if names is None or _git(folder, "check-ignore", "--quiet", ".") is not None:
        with tempfile.TemporaryDirectory() as empty:
            _git(Path(empty), "init", "--bare")
            names = _list_ignored(folder, f"--git-dir={empty}", "--work-tree=.")
    return {folder / name for name in names or ()}


def _list_ignored(folder: Path, *options: str) -> list[str] | None:
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    output = _git(folder, *options, *listing)
    return None if output is None else [os.fsdecode(name) for name in output.split(b"\0") if name]


def _git(folder: Path, *arguments: str) -> bytes | None:
    result = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    return None if result.returncode else result.stdout
