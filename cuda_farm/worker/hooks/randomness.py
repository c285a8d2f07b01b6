"""The global random generators of those libraries that the program has imported."""

from __future__ import annotations

import random
import sys
from contextlib import contextmanager
from typing import Any, Iterator


def random_states() -> dict[str, Any]:
    states: dict[str, Any] = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        states["numpy"] = numpy.random.get_state()
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().tolist()
        if torch.cuda.is_initialized():
            states["cuda"] = torch.cuda.get_rng_state().tolist()
    return states


def set_random_states(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    if "numpy" in states and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(states["numpy"])
    if "torch" in states and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.tensor(states["torch"], dtype=torch.uint8, device="cpu"))
        if "cuda" in states and torch.cuda.is_available():
            torch.cuda.set_rng_state(torch.tensor(states["cuda"], dtype=torch.uint8, device="cpu"))


@contextmanager
def random_states_kept() -> Iterator[dict[str, Any]]:
    states = random_states()
    try:
        yield states
    finally:
        set_random_states(states)
