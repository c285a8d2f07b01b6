"""Finds the `#SBATCH` lines of a script, as sbatch does."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cuda_farm.core.errors import FarmError
from cuda_farm.core.slurm_options import SBATCH
from cuda_farm.jobs.planning.batch_files import lines_of

Value = TypeVar("Value")

_MARK = "#SBATCH"
_LIKE_A_DIRECTIVE = re.compile(r"\s*#SBATCH\s+-", re.IGNORECASE)
_FROM_A_WEB_PAGE = re.compile("[\xa0\u2010-\u2015\u2018\u2019\u201c\u201d\u2212]")


@dataclass(frozen=True, kw_only=True)
class Directive:
    name: str
    value: str
    place: str  # the file and the line

    def __str__(self) -> str:
        value = self.value if len(self.value) <= 60 else f"{self.value[:57]}..."
        return f"{self.place}: --{self.name}{value and f'={value}'}"

    def error(self, problem: str) -> FarmError:
        return FarmError(f"{self}: {problem[0].lower()}{problem[1:]}")

    def read(self, parse: Callable[[str], Value]) -> Value:
        try:
            return parse(self.value)
        except ValueError as error:
            raise self.error(str(error)) from None


class Script:
    def __init__(self, path: Path) -> None:
        self.name, self.lines = path.name, lines_of(path)
        self.ignored: list[int] = []  # the lines that only look like directives
        self.directives: list[Directive] = []
        has_begun = False
        for number, line in enumerate(self.lines, 1):
            if line.startswith(_MARK) and not has_begun:
                self.directives += _directives_in(line, self.place_of(number))
            elif _LIKE_A_DIRECTIVE.match(line):
                self.ignored.append(number)
            has_begun |= line.strip()[:1] not in ("", "#")

    def place_of(self, number: int) -> str:
        return f"{self.name}, line {number}"

    def last(self, *names: str) -> Directive | None:
        """A later line wins."""
        return next((each for each in reversed(self.directives) if each.name in names), None)

    def value(self, name: str, parse: Callable[[str], Value], default: Value) -> Value:
        return found.read(parse) if (found := self.last(name)) else default


def _directives_in(line: str, place: str) -> list[Directive]:
    try:
        words = shlex.split(line.removeprefix(_MARK), comments=True)
    except ValueError as error:
        raise FarmError(f"{place}: {str(error).lower()}. Check its quotes.") from None
    if pasted := next(filter(_FROM_A_WEB_PAGE.search, words), None):
        raise FarmError(
            f"{place}: `{pasted}` has a dash, quote or space from a web page or a word processor. "
            "Retype the line."
        )
    if any("\N{REPLACEMENT CHARACTER}" in word for word in words):
        raise FarmError(f"{place}: isn't UTF-8 text. Save the file as UTF-8.")
    try:
        options, rest = SBATCH.read(words)
    except ValueError as error:
        raise FarmError(f"{place}: {error}") from None
    if rest and rest[0].lower() in ("hetjob", "packjob"):
        raise FarmError(f"{place}: a heterogeneous job can't run here. Make each part a job.")
    if rest:
        raise FarmError(
            f"{place}: `{rest[0]}` is no option. Write --NAME=VALUE with no spaces, and start a "
            "comment with #."
        )
    return [Directive(name=name, value=value, place=place) for name, value in options]
