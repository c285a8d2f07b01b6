"""Asks git about the user's folders. A folder that git won't read counts as no repository."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.shared_lookups import remembered


@remembered
def git(folder: Path, *arguments: str, given: bytes = b"") -> bytes | None:
    """What it prints, or None if it fails."""
    # A hook's variables would point every command at the hook's own repository.
    own = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY")
    env = {name: value for name, value in os.environ.items() if name not in own}
    result = subprocess.run(
        ["git", "--no-optional-locks", *arguments],
        cwd=folder,
        env=env,
        input=given,
        capture_output=True,
    )
    return None if result.returncode else result.stdout


def git_words(folder: Path, *arguments: str) -> list[str]:
    return os.fsdecode(git(folder, *arguments) or b"").split()


def git_names(folder: Path, *arguments: str) -> list[str]:
    """For a command with -z."""
    return [os.fsdecode(name) for name in (git(folder, *arguments) or b"").split(b"\0") if name]


def repository_of(folder: Path) -> Path | None:
    """None also for a folder that its repository ignores."""
    top = shutil.which("git") and git(folder, "rev-parse", "--show-toplevel")
    if not top:
        return None
    root = Path(os.fsdecode(top).removesuffix("\n")).resolve()
    is_ignored = root != folder and git(folder, "check-ignore", "--quiet", ".") is not None
    return root if folder.is_relative_to(root) and not is_ignored else None


def ignored_by_git(folder: Path) -> set[Path]:
    if not shutil.which("git"):
        if (folder / ".gitignore").exists():
            raise FarmError(
                f"{folder} has a .gitignore, and git isn't installed to read it. Install git, so "
                "that private files aren't uploaded."
            )
        return set()
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if repository_of(folder.resolve()):
        return {folder / name for name in git_names(folder, *listing)}
    # Outside a repository, or in a folder that one ignores whole, its own .gitignore still counts.
    with tempfile.TemporaryDirectory() as empty:
        git(Path(empty), "init", "--bare")
        names = git_names(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    return {folder / name for name in names}
