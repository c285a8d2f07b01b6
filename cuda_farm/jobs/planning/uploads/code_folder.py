"""Chooses the files of the user's code folder that travel with a job."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from cuda_farm.config.user_folder import user_folder, writable_folder
from cuda_farm.core.code_files import is_clutter, is_environment
from cuda_farm.core.console import counted, listed, size_text
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import EMPTY_FOLDER_MARK, holds_run
from cuda_farm.core.secrets.credential_files import is_named_as_credentials
from cuda_farm.core.secrets.in_files import Finding, secret_in_file
from cuda_farm.jobs.history.output_folders import RUNS, holds_only_outputs
from cuda_farm.jobs.planning.shared_lookups import remembered
from cuda_farm.jobs.planning.uploads.files_with_secrets import may_stay_behind, refuse_found_secrets
from cuda_farm.jobs.planning.uploads.git import ignored_by_git
from cuda_farm.jobs.planning.uploads.git_history import History
from cuda_farm.jobs.planning.uploads.include_exclude import Patterns

MAX_FILES = 100_000
ASK_ABOVE_BYTES = 2**30
NAMES_SHOWN = 5
CREDENTIALS_SHOWN = 20
_secret_in_file = remembered(secret_in_file)


@dataclass
class CodeFolder:
    root: Path
    sizes: dict[Path, int] = field(default_factory=dict)  # by relative path
    empty_folders: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)
    credentials: list[Path] = field(default_factory=list)  # which are left out too
    history: History | None = None

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def describe(self) -> str:
        text = (
            f"Code: {counted(len(self.sizes), 'file')}, {size_text(self.size)}, from {self.root}."
        )
        if self.history:
            state = ", with changes" if self.history.changed else ""
            text += f" Commit {self.history.commit[:12]}{state}."
        # Nobody expects earlier runs to travel.
        left_out = [p for p in self.left_out if p != RUNS and not _is_a_run(self.root / p)]
        return f"{text} Left out: {listed_paths(left_out, NAMES_SHOWN)}." if left_out else text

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
        with tempfile.TemporaryDirectory(dir=writable_folder("uploads")) as scratch:
            yield self.copy_into(Path(scratch))

    def copy_into(self, parent: Path) -> Path:
        copy = parent / (self.root.name or "code")
        for folder in {Path(), *self.empty_folders, *(path.parent for path in self.sizes)}:
            (copy / folder).mkdir(parents=True, exist_ok=True)
        for folder in self.empty_folders:
            (copy / folder / EMPTY_FOLDER_MARK).touch()
        for path in self.sizes:
            shutil.copy2(self.root / path, copy / path)
        if self.history:
            top = self.history.root.relative_to(self.root)
            (copy / top).mkdir(parents=True, exist_ok=True)
            self.history.write_in(copy / top, travels=lambda name: top / name in self.sizes)
        return copy


def listed_paths(paths: Collection[Path], at_most: int) -> str:
    names = [path.as_posix() for path in sorted(paths, key=lambda path: len(path.parts))]
    return listed(names, at_most)


@dataclass(frozen=True, kw_only=True)
class Upload:
    """A copy of `code` travels, and the parameters that named paths in it then name the copy's."""

    code: CodeFolder
    paths: dict[str, Path]  # by parameter, from the root of the code
    work_dir: Path = Path()  # where in it the command runs

    def values_in(self, copy: Path) -> dict[str, str]:
        return {name: str(copy / path) for name, path in self.paths.items()}


class TooLarge(FarmError):
    def __init__(self, root: Path, fact: str) -> None:
        advice = "List data in .gitignore or --exclude, and pass it as --data."
        super().__init__(f"{root} holds {fact}. {advice}")
        self.fact = f"it holds {fact}"


def select_parts(
    root: Path, parts: Mapping[Path, bool], *, without: Collection[Path]
) -> CodeFolder:
    """For a recipe."""
    excluded = Patterns("", [str(path) for path in without], [root])
    code = Selection(root, excluded=excluded, is_recipe=True).of(parts)
    code.left_out[:0] = code.credentials
    return code


class Selection:
    """With `max_bytes`, it also refuses a file that couldn't be uploaded."""

    def __init__(
        self,
        root: Path,
        *,
        excluded: Patterns | None = None,
        is_recipe: bool = False,
        max_bytes: int | None = None,
    ) -> None:
        self._code, self._excluded = CodeFolder(root), excluded or Patterns("")
        self._is_recipe, self._max_bytes, self._bytes = is_recipe, max_bytes, 0
        self._needed_secrets: dict[Path, Finding] = {}

    def of(self, parts: Mapping[Path, bool]) -> CodeFolder:
        """Only those files and folders, each with or without what git ignores in it."""
        code, walked = self._code, set[Path]()
        for path, is_filtered in sorted(parts.items()):  # a folder comes before what is in it
            relative = path.relative_to(code.root)
            if not path.is_dir():
                self._take(path, relative)
            elif not (is_filtered and not walked.isdisjoint(path.parents) and code.holds(relative)):
                walked.add(path)
                ignored = ignored_by_git(path) if is_filtered else set()
                self._walk(path, relative, ignored=ignored, ancestors=frozenset())
        folders = {
            folder
            for parent in {p.parent for p in code.sizes}
            for folder in (parent, *parent.parents)
        }
        taken = folders | code.sizes.keys()
        code.left_out = [path for path in dict.fromkeys(code.left_out) if path not in taken]
        code.credentials = [path for path in dict.fromkeys(code.credentials) if path not in taken]
        unnamed = {path: found for path, found in self._needed_secrets.items() if path not in taken}
        refuse_found_secrets(unnamed, is_recipe=self._is_recipe)
        return code

    def _walk(
        self, folder: Path, place: Path, *, ignored: set[Path], ancestors: frozenset[Path]
    ) -> None:
        code, ancestors = self._code, ancestors | {folder.resolve()}
        paths = [folder / name for name in sorted(os.listdir(folder))]  # noqa: PTH208
        if not paths:
            code.empty_folders.append(place)
        for path in filterfalse(is_clutter, paths):
            relative, is_file = place / path.name, path.is_file()
            is_wanted = not (self._excluded.matches(path) or path in ignored)
            if not (
                is_wanted and (is_file or (path.is_dir() and not _is_unwanted(path, ancestors)))
            ):
                code.left_out.append(relative)
            elif is_named_as_credentials(path):
                code.credentials.append(relative)
            elif is_file and (found := _secret_in_file(path)):
                code.credentials.append(relative)
                if not may_stay_behind(path, found):
                    self._needed_secrets[relative] = found
            elif is_file:
                self._take(path, relative)
            else:
                is_repository = (path / ".git").exists() or path.is_symlink()
                own = ignored_by_git(path) if is_repository else ignored
                self._walk(path, relative, ignored=own, ancestors=ancestors)

    def _take(self, path: Path, relative: Path) -> None:
        code, size = self._code, path.stat().st_size
        if self._max_bytes is not None and relative not in code.sizes:
            self._bytes += size
            if self._bytes > self._max_bytes:
                raise TooLarge(code.root, f"over {size_text(self._max_bytes)}, such as {relative}")
            if not (os.access(path, os.R_OK) and str(relative).isprintable()):
                raise TooLarge(code.root, f"{str(relative)!a}, which can't be uploaded")
        code.sizes[relative] = size
        if len(code.sizes) > MAX_FILES:
            raise TooLarge(code.root, f"more than {MAX_FILES:,} files, such as {relative}")


def _is_unwanted(folder: Path, ancestors: frozenset[Path]) -> bool:
    real = folder.resolve()
    is_loop = any(ancestor.is_relative_to(real) for ancestor in ancestors)
    # It holds the user's keys, and other jobs' logs and copies of code.
    is_ours = folder.name == user_folder().name and real == user_folder().resolve()
    return is_loop or is_ours or is_environment(folder) or _is_a_run(folder)


def _is_a_run(path: Path) -> bool:
    return path.is_dir() and (holds_run(path) or holds_only_outputs(path))
