"""Installs conda packages in a process of its own, and keeps the tools that a host lacks.

rattler's threads can crash an interpreter that is shutting down, and its memory is never freed.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from cuda_farm.core.cache import CacheEntry
from cuda_farm.core.conda import Unsolvable, conda_forge, install_conda_packages
from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError

MAX_REASON = 1500
_UNSOLVABLE = 3
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from cuda_farm.core.conda_tools import install_and_exit; install_and_exit(sys.argv[2])"
)


def conda_tool(packages: Sequence[str], what: str = "") -> Path:
    """A prefix that has those packages. With `what`, the log says when they are installed."""
    with CacheEntry("tools", json.dumps([conda_forge(), *packages]).encode()) as entry:
        if not entry.is_complete:
            if what:
                say(f"Installing {what} from conda-forge, once for this machine.")
            entry.clear()
            install_in_subprocess(packages, entry.folder, lock=entry.lock)
            entry.mark_complete()
        return entry.folder


def install_in_subprocess(
    packages: Sequence[str],
    prefix: Path,
    *,
    channels: Sequence[str] = (),
    constraints: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    lock: int | None = None,
) -> None:
    orders = json.dumps([packages, str(prefix), channels, constraints])
    flag = "-I" if sys.flags.isolated else "-P"
    result = subprocess.run(
        [sys.executable, flag, "-c", _START, str(Path(__file__).absolute().parents[2]), orders],
        env=env,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        pass_fds=[] if lock is None else [lock],
    )
    if result.returncode:
        kind = Unsolvable if result.returncode == _UNSOLVABLE else FarmError
        raise kind(" ".join((result.stdout or result.stderr).split())[:MAX_REASON])


def install_and_exit(orders: str) -> NoReturn:
    packages, prefix, channels, constraints = json.loads(orders)
    code = 0
    try:
        install_conda_packages(packages, Path(prefix), channels=channels, constraints=constraints)
    except FarmError as error:
        os.write(sys.stdout.fileno(), str(error).encode())
        code = _UNSOLVABLE if isinstance(error, Unsolvable) else 1
    os._exit(code)
