"""The worker agent uploads nothing whose name starts with a dot, so those travel under others."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MARK = "cuda-farm-dot."


def real_name(path: str) -> str:
    return re.sub(rf"(^|/){re.escape(_MARK)}", r"\1.", path)


@contextmanager
def under_real_names(folder: Path) -> Iterator[None]:
    """For a job's step. On a worker, its output folder may hold an earlier step's uploads."""
    if "DEADLINE_JA_S3_BUCKET" not in os.environ:
        yield
        return
    _rename_all(folder, _MARK, ".")
    try:
        yield
    finally:
        _rename_all(folder, ".", _MARK)


def _rename_all(folder: Path, old: str, new: str) -> None:
    for parent, folders, files in os.walk(folder, topdown=False):
        for name in (name for name in (*folders, *files) if name.startswith(old)):
            Path(parent, name).replace(Path(parent, new + name.removeprefix(old)))
