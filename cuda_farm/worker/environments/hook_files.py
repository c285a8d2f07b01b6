"""Puts the framework hooks where the program's Python finds them, and tells them their settings."""

import json
import shutil
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from cuda_farm.worker.hooks import protocol

PACKAGE, START_UP = "cuda_farm_hooks", "sitecustomize.py"


def write_hooks(folder: Path) -> Path:
    """Returns the folder for PYTHONPATH."""
    if not folder.exists():
        (folder / PACKAGE).mkdir(parents=True)
        for file in resources.files("cuda_farm.worker.hooks").iterdir():
            if file.name.endswith(".py"):
                home = folder if file.name == START_UP else folder / PACKAGE
                (home / file.name).write_bytes(file.read_bytes())
    return folder


def prepare_hook_folder(folder: Path, settings: Mapping[str, object]) -> None:
    """Of an earlier start, only the saves stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (protocol.CLAIMS, protocol.DRAFTS):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in (protocol.EVENTS, protocol.NOTICE):
        (folder / name).unlink(missing_ok=True)
    (folder / protocol.SETTINGS).write_text(json.dumps(settings))
