"""The shell's conventions: command lines for the user to copy, and paths as they type them."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path


def shell_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def user_path(typed: str | Path) -> Path:
    """Expands `~`. Unlike Path.expanduser, it leaves a `~name` that is nobody's as it is."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111
