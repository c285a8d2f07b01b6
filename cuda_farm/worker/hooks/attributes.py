"""Stands in for a framework's methods, and carries its objects' plain attributes across."""

from __future__ import annotations

import copy
import hashlib
import pickle
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, Callable, ContextManager, Iterable, Iterator

PLAIN_MODULES = ("builtins", "collections", "numpy", "_cython")


@contextmanager
def replaced(owner: Any, **attributes: Any) -> Iterator[None]:
    """Goes round `__setattr__`, with which frameworks track what a model holds."""
    own = vars(owner)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            own.pop(name, None)
        own.update(before)


def wrapped(owner: Any, **wrappers: Callable[..., Any]) -> ContextManager[None]:
    """Each wrapper gets the method that it replaces as its first argument."""
    return replaced(owner, **{n: partial(each, getattr(owner, n)) for n, each in wrappers.items()})


class Changes:
    """The plain attributes that training has changed. The others stay as the script sets them."""

    def __init__(self, owners: Iterable[Any], *, but: Iterable[str] = ()) -> None:
        self._owners: dict[tuple[str, int], Any] = {}
        self._but = set(but)
        seen: Counter[str] = Counter()
        for owner in owners:
            kind = type(owner).__name__
            seen[kind] += 1
            self._owners[kind, seen[kind]] = owner
        self._before = {key: digests(owner, self._but) for key, owner in self._owners.items()}

    def since(self, but: Iterable[str] = ()) -> dict[tuple[str, int], dict[str, Any]]:
        return {
            key: {
                name: vars(owner)[name]
                for name, digest in digests(owner, {*self._but, *but}).items()
                if digest != self._before[key].get(name)
            }
            for key, owner in self._owners.items()
        }

    def apply(self, changes: dict[tuple[str, int], dict[str, Any]]) -> None:
        for key in changes.keys() & self._owners.keys():
            vars(self._owners[key]).update(copy.deepcopy(changes[key]))


def digests(owner: Any, but: Iterable[str] = ()) -> dict[str, bytes]:
    """Of each attribute that is plain data, and so means the same in another process."""
    found = {}
    for name in vars(owner).keys() - set(but):
        digest = hashlib.sha256()
        with suppress(Exception):
            _PlainPickler(SimpleNamespace(write=digest.update), protocol=5).dump(vars(owner)[name])
            found[name] = digest.digest()
    return found


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = value if isinstance(value, type) else type(value)
        if not kind.__module__.startswith(PLAIN_MODULES):
            raise TypeError(kind)
        return NotImplemented
