"""Writes the pages and spreadsheets that `show` and `compare` are asked for."""

import csv
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path

_NEGATIVE = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def write_text(path: Path, text: str, *, encoding: str = "utf-8") -> Path:
    path = user_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding, errors="replace", newline="")
    except OSError as error:
        raise FarmError(
            f"{path}: can't be written ({error.strerror}). Name another file."
        ) from None
    return path


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> Path:
    """With a byte order mark, without which Excel misreads accents."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return write_text(path, text.getvalue(), encoding="utf-8-sig")


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{value}" if is_formula and not _NEGATIVE.fullmatch(str(value)) else value
