"""Regular expressions that find a metric in a program's log."""

from typing import Any

from cuda_farm.core.errors import FarmError

MAX_CHARACTERS = 500
EXAMPLE = "'val_loss=val loss ([0-9.]+)'"


def named_pattern(word: str) -> tuple[str, str]:
    name, equals, pattern = word.partition("=")
    try:
        if not (equals and name.strip()):
            raise ValueError(f"write NAME=REGEX, as in {EXAMPLE}.")
        compiled(pattern)
    except ValueError as error:
        raise FarmError(f"--metric {word}: {error}") from None
    return name.strip(), pattern


def compiled(pattern: str) -> Any:
    """With a library that, unlike `re`, can give up on a slow search. It raises ValueError."""
    import regex

    if len(pattern) > MAX_CHARACTERS:
        raise ValueError(f"longer than {MAX_CHARACTERS} characters. Match less of the line.")
    try:
        result = regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"not a regular expression: {error}.") from None
    if result.groups <= ("step" in result.groupindex):
        raise ValueError("has no group. Put the number's part in brackets, as in ([0-9.]+).")
    return result
