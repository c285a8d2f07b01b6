"""Has a script that sets no seed draw the same numbers after a restart as at its first start.

Otherwise it would split its data anew, and go on training on what it had held out for validation.
`first` is the process's FirstDraws.
"""

from __future__ import annotations

import functools
import os
import pickle
from typing import Any

from . import protocol, trial
from .place import claim, name_of_process

FILE = "first-draws.pickle"


def to_save(first: Any) -> dict[str, dict[str, bytes]]:
    """This process's first states, by its key. Each is read only once its library is there."""
    return {
        own_key(first): {library: pickle.dumps(state) for library, state in first.states.items()}
    }


def earlier_state(first: Any, library: str) -> Any:
    """None unless this process made one of the restored saves."""
    saved, name = _saved(), name_of_process(first.arguments, first.variables)
    if not (trial.settings()["is_on"] and any(key.startswith(name) for key in saved)):
        return None
    state = saved.get(own_key(first), {}).get(library)
    return pickle.loads(state) if state else None


def own_key(first: Any) -> str:
    """A shell script may run one command several times, and each run must keep its own draws."""
    return _claim_once(name_of_process(first.arguments, first.variables), os.getpid())


@functools.lru_cache(None)
def _claim_once(name: str, _pid: int) -> str:
    return claim(name)


def _saved() -> dict[str, dict[str, bytes]]:
    files = (trial.folder() / protocol.SAVES).glob(f"*/{FILE}")
    return {key: states for f in files for key, states in pickle.loads(f.read_bytes()).items()}
