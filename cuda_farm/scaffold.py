"""Writes a project of the user's own from the shipped one."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from cuda_farm.project import shipped_project

# pyproject.toml packs the same ones into the wheel.
PARTS = ("app.py", "cdk.json", "farm.yaml", "stacks", "job_bundles", "conda_recipes")
IGNORED = b"__pycache__/\ncdk.out/\nruns/\n"


def write_project(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the files written, and the ones of other content that were there and were kept."""
    written, kept = [], []
    for relative, content in _files():
        path = folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(content)
        except FileExistsError:
            if not path.is_file() or path.read_bytes() != content:
                kept.append(relative)
        else:
            written.append(relative)
    return written, kept


def _files() -> Iterator[tuple[Path, bytes]]:
    source = shipped_project()
    for part in PARTS:
        for path in [source / part, *sorted((source / part).rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                content = path.read_bytes()
                if path.name == "cdk.json" and os.name == "nt":  # which has no `python3`
                    settings = json.loads(content) | {"app": "python app.py"}
                    content = json.dumps(settings, indent=2).encode()
                yield path.relative_to(source), content
    yield Path(".gitignore"), IGNORED
