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


def hook_environment(site_folder: Path, hooks: Path) -> None:
    """For a Python that the task built, so that `PYTHONPATH=src python train.py` has hooks too."""
    start = f"sys.path.append({str(hooks)!r}); import {PACKAGE}.start_up; sys.path.pop()"
    is_wanted = f"{protocol.FOLDER_VARIABLE!r} in os.environ and sys.version_info >= (3, 8)"
    line = f"import os, sys; {is_wanted} and exec({start!a})\n"
    (site_folder / f"{PACKAGE}.pth").write_text(line)


def prepare_hook_folder(folder: Path, settings: Mapping[str, object]) -> None:
    """Of an earlier start, only the saves stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (protocol.CLAIMS, protocol.DRAFTS):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in (protocol.EVENTS, protocol.NOTICE):
        (folder / name).unlink(missing_ok=True)
    (folder / protocol.SETTINGS).write_text(json.dumps(settings))
