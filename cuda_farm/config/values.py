"""The kinds of value in farm.yaml, each read the ways that people type it."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from cuda_farm.core.errors import suggestion


class SettingError(ValueError):
    """A problem that involves several settings, reported against one of them."""

    def __init__(self, *key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class Section(BaseModel):
    """A mapping in farm.yaml. A key that is left blank counts as omitted."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        blank = {key for key in cls.keys() if data.get(key) in (None, "")}  # noqa: SIM118
        return {key: value for key, value in data.items() if key not in blank}

    @classmethod
    def keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


def matching(pattern: str, problem: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(problem)
        return value

    return AfterValidator(check)


def tidied(tidy: Callable[[str], object]) -> BeforeValidator:
    """Applies `tidy` to text, and leaves anything else for the type check to refuse."""
    return BeforeValidator(lambda value: tidy(value.strip()) if isinstance(value, str) else value)


def one_of(choices: Iterable[str], *, what: str, ignoring: str = "") -> BeforeValidator:
    """Accepts a choice in any letter case and punctuation, with or without `ignoring`."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", re.sub(ignoring, "", text.lower()))

    known = {letters(choice): choice for choice in choices}

    def choose(typed: str) -> str:
        if letters(typed) not in known:
            raise ValueError(f"not {what}. {suggestion(typed, known.values())}")
        return known[letters(typed)]

    return tidied(choose)


def _number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError("not a number. Write digits alone, with no unit or comma, such as 1500.")


def require_literal(text: str) -> str:
    for marker in ("${Token[", "#{Token[", "{{resolve:"):
        if marker in text:
            raise ValueError(f"CDK or CloudFormation would replace `{marker}`. Remove it.")
    return text


def _moment(text: str, *, time_of_day: time) -> datetime:
    """A time in UTC. A date alone stands for `time_of_day` on it."""
    words = " ".join(text.replace(",", " ").split())
    for form in (
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d %b %Y",
        "%d %B %Y",
        "%b %d %Y",
        "%B %d %Y",
    ):
        with suppress(ValueError):
            return datetime.combine(datetime.strptime(words, form), time_of_day, UTC)  # noqa: DTZ007
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    raise ValueError("not a date that reads only one way. Write year-month-day, as in 2027-03-31.")


# `a b`, `a, b` and `[a, b]` all give the same list.
Listed = tidied(lambda text: text.replace(",", " ").split())
Unique = AfterValidator(lambda items: tuple(dict.fromkeys(items)))

Count = Annotated[int, tidied(_number)]
Amount = Annotated[float, tidied(_number)]
Dollars = Annotated[float, tidied(lambda text: _number(text.removeprefix("$")))]
Text = Annotated[str, tidied(require_literal)]
Label = Annotated[Text, matching(r".{1,100}", "must be one line of at most 100 characters.")]
Start = Annotated[datetime, tidied(lambda text: _moment(text, time_of_day=time.min))]
End = Annotated[datetime, tidied(lambda text: _moment(text, time_of_day=time(23, 59, 59)))]
