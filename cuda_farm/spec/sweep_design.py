"""What a sweep file asks for, in either format, and what the readers of both formats share."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.core.yaml_file import KeyPath, YamlFile, dotted
from cuda_farm.spec.search_space import Dimension

MAX_TRIALS = 10_000
MAX_REPORTS = 10**9
MAX_RUNGS = 100
STYLES = ("--name value", "--name=value", "name=value", "+name=value", "++name=value")


@dataclass(frozen=True)
class EarlyStop:
    """At each rung, the best one in `reduction` of the trials go on."""

    rungs: Sequence[int]  # each is a number of reports of the objective
    reduction: float

    @classmethod
    def from_grace(cls, grace: int, reduction: float) -> "EarlyStop":
        every = (int(grace * reduction**n) for n in range(MAX_RUNGS))
        return cls(sorted({*itertools.takewhile(lambda r: r <= MAX_REPORTS, every)}), reduction)


@dataclass(frozen=True, kw_only=True)
class WandbRun:
    """How the agent of Weights & Biases would start a trial."""

    start: Sequence[str]  # the words that say what runs, if the file names any
    arguments: Sequence[str]  # the words after those, with their macros
    paths: Mapping[str, Sequence[str]]  # of each name, among the nested parameters
    variables: Mapping[str, str]
    name: str = ""


@dataclass(frozen=True, kw_only=True)
class Passing:
    """How a trial's values reach its program."""

    style: str = STYLES[0]
    flags: Sequence[str] = ()
    wandb: WandbRun | None = None


@dataclass(frozen=True, kw_only=True)
class Design:
    grid: Mapping[str, Sequence[Any]]
    space: Mapping[str, Dimension]
    samples: int = 1
    at_most: int = MAX_TRIALS
    seed: int = 0
    is_adaptive: bool = False
    metric: str | None = None
    goal: str | None = None
    uses_best: bool = False
    metrics: dict[str, str] = field(default_factory=dict)
    early_stop: EarlyStop | None = None
    passing: Passing = Passing()
    notes: Sequence[str] = ()  # where we do something else than the file's format does elsewhere


class SweepFields:
    """Looks up a file's keys, in any letter case, and words its errors."""

    def __init__(self, file: YamlFile) -> None:
        self.file = file

    def error(self, key: KeyPath, problem: str) -> FarmError:
        subject = f"{dotted(key)}: " if key else ""
        return FarmError(f"{self.file.locate(key)}: {subject}{problem}")

    def section(self, key: KeyPath, data: Any, known: Iterable[str]) -> "Fields":
        known, spelling = list(known), dict[str, str]()
        if not isinstance(data, dict):
            raise self.error(key, f"must hold keys and their values. It takes {', '.join(known)}.")
        for typed in data:
            if (name := typed.lower().replace("-", "_")) not in known:
                raise self.error((*key, typed), f"no such key. {suggestion(typed, known)}")
            if spelling.setdefault(name, typed) != typed:
                raise self.error((*key, typed), "is repeated. Keep one.")
        return Fields(self, key, {name: (typed, data[typed]) for name, typed in spelling.items()})

    def check_name(self, key: KeyPath, name: str) -> None:
        if not re.fullmatch(r"(-{0,2}|\+{1,2})\w[\w./@-]*", name):
            raise self.error(key, "isn't an option's name, such as batch-size.")

    def choices(self, key: KeyPath, value: Any) -> list[Any]:
        if not isinstance(value, list) or not value:
            shown = value if isinstance(value, str) else "0.1, 0.01"
            raise self.error(key, f"must be a list with something in it, as in [{shown}].")
        if "\\u0000" in json.dumps(value):
            raise self.error(key, "holds a NUL character, which no argument can. Remove it.")
        return value

    def check_count(self, count: int, *, advice: str) -> None:
        if count > MAX_TRIALS:
            shown = f"{count:,}" if count < 10**15 else "far too many"
            raise self.error((), f"makes {shown} trials, and the limit is {MAX_TRIALS:,}. {advice}")


@dataclass(frozen=True)
class Fields:
    """One mapping of a file, with each key as it was typed and its value."""

    reader: SweepFields
    key: KeyPath
    found: Mapping[str, tuple[str, Any]]

    def __getitem__(self, name: str) -> Any:
        return self.found.get(name, (name, None))[1]

    def key_of(self, name: str) -> KeyPath:
        return (*self.key, self.found.get(name, (name, None))[0])

    def error(self, name: str, problem: str) -> FarmError:
        return self.reader.error(self.key_of(name), problem)

    def number(self, name: str, default: float | None = None, *, above: float = -math.inf) -> float:
        with suppress(TypeError, ValueError):
            if above < (number := float(self._given(name, default))) < math.inf:
                return number
        limit = f" above {above:g}" if above > -math.inf else ""
        raise self.error(name, f"{self[name]} isn't allowed. Write a number{limit}.")

    def whole(self, name: str, default: int | None = None, *, least: float = -math.inf) -> int:
        with suppress(TypeError, ValueError):
            if (number := float(self._given(name, default))).is_integer():
                if number < least:
                    raise self.error(name, f"{self[name]} is too few. Give {least} or more.")
                return int(number)
        raise self.error(
            name, f"{self[name]} isn't a whole number. Write digits alone, such as 20."
        )

    def word(self, name: str, choices: Sequence[str]) -> str:
        """The first choice is the default."""
        word = str(self[name] or choices[0]).lower()
        if word not in choices:
            raise self.error(name, f"{self[name]} isn't a choice. {suggestion(word, choices)}")
        return word

    def _given(self, name: str, default: float | None) -> Any:
        if self[name] is None and default is None:
            raise self.reader.error(self.key, f"needs `{name}`. Add it.")
        return default if self[name] is None else self[name]
