"""Puts the framework hooks where the program's Python finds them, and tells them their settings."""

import json
import shutil
from collections.abc import Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from cuda_farm.worker.hooks import protocol

PACKAGE, START_UP = protocol.PACKAGE, "sitecustomize.py"


def write_hooks(folder: Path) -> Path:
    """Returns the folder for PYTHONPATH."""
    if not folder.exists():
        _copy_sources(resources.files("cuda_farm.worker.hooks"), folder / PACKAGE)
        (folder / PACKAGE / START_UP).replace(folder / START_UP)
    return folder


def _copy_sources(package: Traversable, to: Path) -> None:
    to.mkdir(parents=True)
    for each in package.iterdir():
        if each.name.endswith(".py"):
            (to / each.name).write_bytes(each.read_bytes())
        elif (each / "__init__.py").is_file():
            _copy_sources(each, to / each.name)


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
