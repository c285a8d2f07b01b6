"""Lets the steps of a pipeline share what was found out about their project."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
_answers: ContextVar[dict[Hashable, Any] | None] = ContextVar("answers", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Only meanwhile, since the project may have changed by the next job."""
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)


def remembered(ask: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    @wraps(ask)
    def once(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        if (answers := _answers.get()) is None:
            return ask(*args, **kwargs)
        if (key := (ask, args, *kwargs.items())) not in answers:
            answers[key] = ask(*args, **kwargs)
        return cast(Value, answers[key])

    return once
