"""What each of our own processes does first. A program that imports the API isn't touched."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Imports and service models make many objects and little garbage, and nor does an exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
