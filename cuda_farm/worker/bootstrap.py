"""The archive's entry point: finds a Python that has the runtime's libraries, or makes one.

It starts on the job's own `python3`, so it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import importlib.util
import os
import pkgutil
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from cuda_farm.core.errors import FarmError

LEAST_PYTHON = (3, 11)
MODULES = ("boto3", "jinja2", "psutil", "pynvml", "xxhash", "yaml")
# Only a task that installs something needs these.
INSTALLERS, _INSTALLS = ("packaging", "rattler", "uv"), r"(Requirements|Image)=.|Command=.*\.ipynb"
# Workers are promised the first. It is preferred, as no change of CondaPackages touches it.
PYTHONS = ("/usr/bin/python3.11", "python3", "python3.11", "python3.12", "python3.13")


def main() -> None:
    # An exception, unlike the default action, takes a running installer with it.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if os.name == "nt":
            raise FarmError("This job needs Linux or macOS. Run it on the farm, or under WSL.")
        python = None if _can_stay() else _own_python(_pins_of_tool(sys.argv[1:]))
    except FarmError as error:
        print(f"openjd_fail: {error}")
        # From `check` and `close`, 1 says that the job failed, and a client then stops its retries.
        sys.exit(75 if sys.argv[1:2] in (["check"], ["close"]) else 1)
    os.environ["CUDA_FARM_JOB_PYTHON"] = sys.executable
    if python is None:
        from cuda_farm.worker.main import main as run

        sys.exit(run(sys.argv[1:]))
    from cuda_farm.worker.verbs import own_command

    sys.stdout.flush()
    os.execv(python, own_command(*sys.argv[1:], python=python))


def _can_stay() -> bool:
    """On a worker the job's libraries are the user's, of any version, and are never relied on."""
    if "DEADLINE_WORKER_ID" in os.environ or sys.version_info < LEAST_PYTHON:
        return False
    installs = any(re.match(_INSTALLS, word) for word in sys.argv[1:])
    return all(map(importlib.util.find_spec, MODULES + (INSTALLERS if installs else ())))


def _pins_of_tool(arguments: list[str]) -> bytes:
    return Path(arguments[1]).read_bytes() if arguments[:1] == ["tool"] and arguments[1:] else b""


def _own_python(more_pins: bytes) -> str:
    from cuda_farm.core.cache import CacheEntry

    pins = (pkgutil.get_data("cuda_farm.worker", "requirements.txt") or b"") + more_pins
    with CacheEntry("runtime", pins) as entry:
        python = entry.folder / "bin" / "python"
        if not (entry.is_complete and python.exists()):
            whose = "this step's" if more_pins else "the worker runtime's"
            print(f"Installing {whose} libraries, once for this worker.", flush=True)
            entry.clear()
            (entry.folder / "pins.txt").write_bytes(pins)
            _install(entry.folder, keep_open=entry.lock)
            entry.mark_complete()
    return str(python)


def _install(folder: Path, *, keep_open: int) -> None:
    pip = [str(folder / "bin" / "python"), "-I", "-m", "pip", "--disable-pip-version-check"]
    for command in (
        [_base_python(), "-I", "-m", "venv", str(folder)],
        [
            *pip,
            "install",
            "--no-compile",
            "--no-deps",
            "--only-binary=:all:",
            "-r",
            str(folder / "pins.txt"),
        ],
    ):
        result = subprocess.run(command, capture_output=True, pass_fds=[keep_open], check=False)
        if result.returncode:
            print((result.stdout + result.stderr).decode(errors="replace"))
            raise FarmError("The runtime's libraries couldn't be installed. The reason is above.")


def _base_python() -> str:
    check = f"import sys, ensurepip; sys.exit(sys.version_info < {LEAST_PYTHON})"
    for path in filter(None, map(shutil.which, PYTHONS)):
        tried = subprocess.run([path, "-I", "-c", check], capture_output=True, check=False)
        if tried.returncode == 0:
            return os.path.realpath(path)
    raise FarmError("This host has no Python 3.11 or later. Add python=3.12 to CondaPackages.")
