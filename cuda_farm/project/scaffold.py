"""Writes a project of the user's own from the shipped one."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from cuda_farm.project.locations import SHIPPED_PARTS, is_project, shipped_project
from cuda_farm.project.provenance import (
    RECORD,
    as_written,
    fingerprint,
    fingerprint_in,
    write_record,
)

IGNORED = b"__pycache__/\ncdk.out/\nruns/\n"


def write_project(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the files written, and the ones of other content that were there and were kept."""
    written, kept = [], []
    record = as_written(folder) if (folder / RECORD).exists() or is_project(folder) else {}
    for name, content in shipped_files():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(content)
            written.append(Path(name))
        except FileExistsError:
            if fingerprint_in(folder, name) != fingerprint(name, content):
                kept.append(Path(name))
                continue
        record[name] = fingerprint(name, content)
    write_record(folder, record)
    return written, kept


def shipped_files(under: str = "") -> Iterator[tuple[str, bytes]]:
    """By their paths in a project. `under` is one folder of it."""
    source = shipped_project()
    for part in [under] if under else SHIPPED_PARTS:
        for path in [source / part, *sorted((source / part).rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                content = path.read_bytes()
                if path.name == "cdk.json" and os.name == "nt":  # which has no `python3`
                    settings = json.loads(content) | {"app": "python app.py"}
                    content = json.dumps(settings, indent=2).encode()
                yield path.relative_to(source).as_posix(), content
    if not under:
        yield ".gitignore", IGNORED
