"""Python runs this at its start, since the runtime puts its folder on PYTHONPATH.

A program may start any Python, so this file's syntax is that of all of them.
"""

import sys


def _run_the_shadowed_one():  # type: () -> None
    import os

    here, own, path = os.path.dirname(__file__), sys.modules.pop("sitecustomize"), sys.path[:]  # noqa: PTH120
    sys.path[:] = [entry for entry in path if entry != here]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.path.append(here)  # last, so that it slows no other import
        sys.modules.setdefault("sitecustomize", own)


if sys.version_info >= (3, 8):  # noqa: UP036
    __import__("cuda_farm_hooks.start_up")
_run_the_shadowed_one()
