"""What the runtime has told a trial's hooks, and what they tell it."""

from __future__ import annotations

import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import protocol


def folder() -> Path:
    return Path(os.environ[protocol.FOLDER_VARIABLE])


def settings() -> dict[str, Any]:
    """Empty in a process that has outlived its trial."""
    with suppress(KeyError, OSError):
        return dict(json.loads((folder() / protocol.SETTINGS).read_bytes()))
    return {}


def has_notice() -> bool:
    """Without pathlib, which would take a tenth of the time of a small network's step."""
    return os.access(f"{os.environ[protocol.FOLDER_VARIABLE]}/{protocol.NOTICE}", os.F_OK)


def upload_seconds(size: int) -> float:
    """0 until the runtime has measured its uploads."""
    with suppress(OSError, ValueError):
        return size / float((folder() / protocol.UPLOAD_RATE).read_text())
    return 0


def put_back_withheld_files() -> None:
    """A save may name one of them as the best model so far."""
    with suppress(FileNotFoundError):
        places = json.loads((listing := folder() / protocol.WITHHELD_PLACES).read_bytes())
        listing.unlink()
        for name, place in places.items():
            if not os.path.lexists(place):
                Path(place).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(str(folder() / protocol.WITHHELD / name), place)


def report(kind: str, framework: str = "", text: str = "", **facts: Any) -> None:
    """The runtime puts it in the job's log, so the program's own output stays as it is."""
    event = {"kind": kind, "framework": framework, "text": text, "pid": os.getpid(), **facts}
    with suppress(KeyError, OSError), (folder() / protocol.EVENTS).open("ab", buffering=0) as file:
        file.write(json.dumps({**event, "at": time.time()}).encode() + b"\n")
