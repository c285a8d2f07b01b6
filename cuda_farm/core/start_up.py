"""What each of our own processes does first. A program that imports the API isn't touched."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Loading libraries makes many objects and little garbage, so collecting then wastes time.

    The collection at exit is skipped for the same reason.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
