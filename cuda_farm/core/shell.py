"""The shell's conventions: command lines for the user to copy, and paths as they type them."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path


def shell_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def user_path(typed: str | Path) -> Path:
    """Expands `~`. Unlike Path.expanduser, it leaves a `~name` that is nobody's as it is."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def place_of_shell_line(command: Sequence[str]) -> int | None:
    """Of the word that a shell reads, as in `bash -c LINE`."""
    if not command or Path(command[0]).name not in ("bash", "sh", "zsh", "dash"):
        return None
    for place, word in enumerate(command[1:-1], 2):
        if re.fullmatch("-[a-z]*c", word):
            return place
        if not (word.startswith("-") or command[place - 2].endswith("o")):  # a script
            return None
    return None
