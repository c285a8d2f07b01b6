"""Fails a step that opens a file outside its `deps`, even if it would go on without the file."""

from __future__ import annotations

import os
import sys

# Names a file: the end of the project's path, and then each withheld path, separated by NULs.
VARIABLE = "CUDA_FARM_OUTSIDE_DEPS"


class OutsideDeps(BaseException):
    """Like Ctrl-C, it passes the handlers that fall back on a default."""


def install() -> None:
    if listing := os.environ.get(VARIABLE):
        known: dict[str, frozenset[str]] = {}

        def check(event: str, arguments: tuple[object, ...]) -> None:
            if event == "open" and (path := _missing_input(*arguments)) and path != listing:
                if not known:
                    with open(listing, "rb") as file:  # noqa: PTH123
                        top, *paths = os.fsdecode(file.read()).split("\0")
                    known[top] = frozenset(paths)
                for top, withheld in known.items():
                    if (name := path.partition(top)[2]) in withheld:
                        raise OutsideDeps(f"{name} isn't among this step's `deps`. Add it there.")

        sys.addaudithook(check)


def _missing_input(path: object, mode: object = None, flags: object = 0) -> str:
    is_read = isinstance(flags, int) and not flags & os.O_CREAT
    if not (is_read and isinstance(path, (str, bytes, os.PathLike))):
        return ""
    return "" if os.path.lexists(path) else os.path.abspath(os.fsdecode(path))  # noqa: PTH100
