"""Fails a step that opens or imports a file outside its `deps`, though it might go on without."""

from __future__ import annotations

import os
import sys

# Names a file: the end of the project's path, and then each withheld path, separated by NULs.
VARIABLE = "CUDA_FARM_OUTSIDE_DEPS"


class OutsideDeps(BaseException):
    """Like Ctrl-C, it passes the handlers that fall back on a default."""


class _Guard:
    def __init__(self, listing: str) -> None:
        with open(listing, "rb") as file:  # noqa: PTH123
            self._top, *paths = os.fsdecode(file.read()).split("\0")
        self._withheld = frozenset(paths)

    def on_event(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            is_read = isinstance(flags, int) and not flags & os.O_CREAT
            if is_read and isinstance(path, (str, bytes, os.PathLike)):
                self._check(os.fsdecode(path))

    def find_spec(self, name: str, path: list[str] | None = None, target: object = None) -> None:
        """Python asks this last, for a module that it hasn't found."""
        for folder in path or sys.path:
            start = f"{folder or '.'}/{name.rpartition('.')[2]}"
            self._check(f"{start}.py")
            self._check(f"{start}/__init__.py")

    def _check(self, path: str) -> None:
        try:
            name = os.path.abspath(path).partition(self._top)[2]  # noqa: PTH100
        except OSError:  # the program has deleted its working folder
            return
        if name in self._withheld and not os.path.lexists(path):
            raise OutsideDeps(f"{name} isn't among this step's `deps`. Add it there.")


def install() -> None:
    if os.path.exists(listing := os.environ.get(VARIABLE, "")):  # noqa: PTH110
        guard = _Guard(listing)
        sys.addaudithook(guard.on_event)
        sys.meta_path.append(guard)  # type: ignore[arg-type]
