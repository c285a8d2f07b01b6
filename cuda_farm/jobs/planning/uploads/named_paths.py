"""Picks out the files and folders, at home or to be made, among the words of a job."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from cuda_farm.core.code_files import is_environment
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import OUTSIDE
from cuda_farm.core.named_paths import Role
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.planning.uploads.code_folder import MAX_FILES
from cuda_farm.jobs.planning.uploads.path_words import PathWord

MAX_MATCHES = 1000
_OF_THE_SYSTEM = re.compile(
    r"/((dev|proc|sys|usr|s?bin|lib\d*|etc|run(?!/media)|var/run)(/.*)?|(var/)?tmp|mnt|opt|var|)"
)
# As in `--report_to wandb`, these words name a service, though it keeps a folder of that name.
_TRACKERS = {"aim", "dvclive", "mlflow", "mlruns", "neptune", "tensorboard", "wandb"}
_HOME = re.compile(r"^(\$HOME|\$\{HOME\})(?=/)")
# The part of a path from its first glob, placeholder or variable.
_VARYING = re.compile(r"(^|/)[^/]*([*?\[{]|\$(?!\{?HOME\b)).*")


@dataclass(kw_only=True)
class Named:
    """One in the project, or named by a relative path, keeps its place around the working folder.

    Any other is outside, and gets a folder of its own.
    """

    path: Path
    texts: list[str] = field(default_factory=list)  # how it is written as an absolute path
    role: Role = "input"
    outside: Path | None = None  # the outermost named path that it is in, or is

    def place_in(self, root: Path) -> Path:
        if not self.outside:
            return self.path.relative_to(root)
        parent = self.outside.parent
        folder = hashlib.sha256(bytes(parent)).hexdigest()[:8]
        return OUTSIDE / (folder / self.path.relative_to(parent))


def find_named(words: Iterable[PathWord], *, cwd: Path, project: Path) -> list[Named]:
    found: dict[Path, Named] = {}
    inside: set[Path] = set()
    for word in words:
        with suppress(OSError):  # too long to be a path, or not ours to look at
            for text, path in _paths_of(word, cwd, project):
                named = found.setdefault(path, Named(path=path))
                named.role = word.role if named.role == "input" else named.role
                named.texts += [text] if text and text not in named.texts else []
                inside |= {path} if not text or path.is_relative_to(project) else set()
    for path in found.keys() - inside:
        around = [each for each in (path, *path.parents) if each in found and each not in inside]
        found[path].outside = around[-1]
    if len(found) > MAX_FILES:
        raise FarmError(f"The arguments name more than {MAX_FILES:,} files. Pass them as --data.")
    return sorted(found.values(), key=lambda named: named.path)


def _paths_of(word: PathWord, cwd: Path, project: Path) -> Iterator[tuple[str, Path]]:
    """Each with the text that must be replaced for it. A relative path has none."""
    text = word.text if os.path.lexists(cwd / word.text) else _VARYING.sub("", word.text)
    path = user_path(_HOME.sub("~", text))
    if path.is_absolute():
        path = _as_in_project(Path(os.path.normpath(path)), project)
        # Variables are how a job names the places of its hosts.
        if word.is_variable and word.role != "output" and not path.is_relative_to(project):
            return
        if _may_be_meant(path, cwd, project) and (word.is_typed or not _is_private(path)):
            yield text.rstrip("/"), path
        return
    is_glob = text != word.text and not re.search(r"[{$]|^~", word.text)
    matches = glob.iglob(word.text, root_dir=cwd, recursive=True)  # noqa: PTH207
    names = list(islice(matches, MAX_MATCHES + 1)) if is_glob else [text]
    if names[MAX_MATCHES:] and text:
        names = [text]  # their folder
    elif names[MAX_MATCHES:]:
        names += islice(matches, MAX_FILES)
    for path in (Path(os.path.normpath(cwd / name)) for name in names if name not in _TRACKERS):
        has_folder = path.parent.is_dir() and not cwd.is_relative_to(path.parent)
        is_meant = (path.exists() or has_folder) and _may_be_meant(path, cwd, project)
        is_asked_for = (word.is_typed and not is_glob) or not _is_private(path)
        if is_meant and is_asked_for and not cwd.is_relative_to(path):
            yield "", path


def _as_in_project(path: Path, project: Path) -> Path:
    """A shell's $PWD may lead there through a link."""
    real = (each.resolve() / path.relative_to(each) for each in (*path.parents[::-1], path))
    return next((each for each in real if each.is_relative_to(project)), path)


def _may_be_meant(path: Path, cwd: Path, project: Path) -> bool:
    own_folders = (each for each in (path, *path.parents) if not cwd.is_relative_to(each))
    if any(map(is_environment, own_folders)):
        return False
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a socket
        return False
    is_too_wide = project.is_relative_to(path) or Path.home().is_relative_to(path)
    return path.is_relative_to(project) or not (
        is_too_wide or _OF_THE_SYSTEM.fullmatch(path.as_posix())
    )


def _is_private(path: Path) -> bool:
    return any(map(looks_like_credentials, (path, *path.parents)))
