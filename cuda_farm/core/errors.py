"""The errors that users see."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class FarmError(Exception):
    """A problem that the user can fix. Its message is shown whole, with no traceback."""


class BadSetting(FarmError):
    """`key` is the setting as a job file has it, so that the message can be given its line."""

    def __init__(self, problem: str, *key: str) -> None:
        super().__init__(problem)
        self.key = key


class ServiceError(Exception):
    """A request to S3 or another service failed."""


class Unreachable(ServiceError):
    """The service didn't answer as it should. It may later."""


class AccessDenied(ServiceError, FarmError):
    """The service refused the request, so trying again won't help."""


def nearest(typed: str, choices: Iterable[str]) -> str | None:
    """The choice that was most likely meant, whatever the letter case."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(typed.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """What to say after refusing `typed`: the likely one of `choices`, then all of them."""
    choices = list(choices)
    match = nearest(typed, choices)
    return (f"Did you mean {match}? " if match else "") + f"Use one of: {', '.join(choices)}."
