"""Waits out a store that doesn't answer."""

import time
from collections.abc import Callable
from typing import TypeVar

from cuda_farm.core.console import say
from cuda_farm.core.errors import Unreachable

Result = TypeVar("Result")

# How long a worker may idle, at the user's cost, when it has nothing else to do.
IDLE_SECONDS = 300
MAX_PAUSE_SECONDS = 8


def with_retries(
    action: Callable[[], Result],
    *,
    what: str,
    until: Callable[[], bool] | None = None,
    service: str = "S3",
) -> Result:
    """Raises Unreachable once `until()`, or else after IDLE_SECONDS."""
    started, pause = time.monotonic(), 0.5
    while True:
        try:
            return action()
        except Unreachable as error:
            if until() if until else time.monotonic() - started > IDLE_SECONDS:
                raise
            if pause == 1:  # once, and not for a single hiccup
                say(f"{service} doesn't answer, so {what} waits: {error}")
        time.sleep(pause)
        pause = min(2 * pause, MAX_PAUSE_SECONDS)
