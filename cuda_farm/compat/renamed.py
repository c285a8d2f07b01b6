"""Adapts a function or a class whose arguments have been renamed."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any


def with_old_arguments(target: Callable[..., Any], **new_by_old: str) -> Any:
    old_by_new = {new: old for old, new in new_by_old.items()}
    function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]

    @functools.wraps(function)
    def adapter(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{new_by_old.get(k, k): v for k, v in keywords.items()})

    signature = inspect.signature(function)
    parameters = [
        p.replace(name=old_by_new.get(p.name, p.name)) for p in signature.parameters.values()
    ]
    adapter.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    if not isinstance(target, type):
        return adapter
    fields = {old: property(operator.attrgetter(new)) for old, new in new_by_old.items()}
    return type(target.__name__, (target,), {"__init__": adapter, **fields})
