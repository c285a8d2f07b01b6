"""Tells a Slurm batch script from other files, and reads its text."""

import re
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.errors import FarmError

SUFFIXES = (".sbatch", ".slurm", ".job")
MAX_BYTES = 4 * 2**20  # as in Slurm
_HAS_DIRECTIVE = re.compile(rb"(?:\A\xef\xbb\xbf|^|\r)[ \t]*#SBATCH", re.MULTILINE)
_SHEBANG = re.compile(rb"(\xef\xbb\xbf)?#!")


def is_batch_script(path: Path) -> bool:
    """A Python file counts only if sbatch would take it, with a `#!` line."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(2**16)
            needs_shebang = path.suffix.lower() not in (".sh", "")
            return bool(
                _HAS_DIRECTIVE.search(start) and (_SHEBANG.match(start) or not needs_shebang)
            )
    return False


def interpreter_of(path: Path) -> str:
    """By its name alone, since a cluster's own path leads nowhere here."""
    first = lines_of(path)[0]
    words = [Path(word).name for word in first[2:].split()] if first.startswith("#!") else []
    name = next((word for word in words if word != "env" and not word.startswith("-")), "sh")
    if name.startswith("python"):
        return "python"
    return "bash" if name == "sh" else name  # which is what `sh` is on most clusters


def lines_of(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FarmError(f"{path.name} is larger than {MAX_BYTES >> 20} MiB. Is it a script?")
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise FarmError(f"{path.name} can't be read ({error.strerror}).") from None
    if "\0" in text:
        raise FarmError(f"{path.name} holds NUL characters, as UTF-16 does. Save it as UTF-8.")
    if not text.strip():
        raise FarmError(f"{path.name} is empty.")
    return text.split("\n")
