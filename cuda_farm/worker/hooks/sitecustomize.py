"""Python runs this at its start, since the runtime puts its folder on PYTHONPATH.

A program may start any Python, so this file's syntax is that of all of them.
"""

import sys


def _run_the_shadowed_one():  # type: () -> None
    import os

    here, own = os.path.dirname(__file__), sys.modules.pop("sitecustomize")  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


if sys.version_info >= (3, 8):  # noqa: UP036
    __import__("cuda_farm_hooks.start_up")
_run_the_shadowed_one()
