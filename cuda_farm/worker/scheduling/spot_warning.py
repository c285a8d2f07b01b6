"""Says what an interruption would cost a program that doesn't save, while the user watches."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cuda_farm.core.console import duration, say
from cuda_farm.core.errors import ServiceError
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.store.run import Run

# Five minutes by default.
AFTER_SYNCS = 5


@contextmanager
def warning_on_spot(
    spec: RunSpec, run: Run, *, saves: Callable[[], bool], label: str
) -> Iterator[None]:
    """Around one start of a program. A job says it once, whatever its trials and retries."""
    seconds = AFTER_SYNCS * spec.checkpoint_seconds

    def warn() -> None:
        with suppress(ServiceError):
            if not saves() and run.is_first_to("warn-of-spot"):
                say(
                    f"{label}Warning: no checkpoint after {duration(seconds)}, and AWS may take "
                    "this job's worker back at any time. An interruption would cost all the work "
                    "so far, and the program would start over. Have it save and load a checkpoint, "
                    "or choose an on-demand fleet with --fleet."
                )

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), warn)
    timer.daemon = True
    if spec.on_spot:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
