"""How the runtime starts another copy of itself. The bootstrap uses this on Python 3.9."""

from __future__ import annotations

import sys
from pathlib import Path

_START = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); "
    "from cuda_farm.worker.main import main; sys.exit(main(sys.argv[1:]))"
)


ARCHIVE = Path(__file__).absolute().parents[2]


def own_command(*arguments: str, python: str | None = None) -> list[str]:
    """Neither flag lets a file in the working folder stand in for a library."""
    flag = "-I" if python or sys.flags.isolated else "-P"
    return [python or sys.executable, flag, "-c", _START, str(ARCHIVE), *arguments]
