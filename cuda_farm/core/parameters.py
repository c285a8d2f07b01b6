"""Parameters as they are passed to a step: one NAME=VALUE argument each."""

from collections.abc import Iterable


def parameters_in(arguments: Iterable[str]) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in arguments)
