"""The kinds of value that a setting can hold: how each is read, checked and written as text.

`label` names the setting as the user typed it, such as `--max-hours` or `MaxHours`.
"""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from cuda_farm.core.errors import FarmError
from cuda_farm.spec.metric_patterns import named_pattern

_SHELL_SYNTAX = r"(?:^|\s)(&&|\|\|?|;|&|\d?>>?\S*|<)(?=\s|$)|^\s*(\w+=)|(;)(?=\s)"
QUOTED = r"""(?s)'[^']*'|"(?:\\.|[^"\\])*"|\\."""
# Of an input, a step or a trial's value.
NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,49}"
_SET_BY_THE_RUNTIME = ("OUTPUT_DIR", "CHECKPOINT_DIR")

PathLike = str | os.PathLike[str]


class Kind:
    """Text, unless a subclass says otherwise."""

    keyword_type: ClassVar[Any] = PathLike

    def from_keyword(self, value: Any, label: str) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)

    def from_text(self, text: str, label: str) -> Any:
        """From the value of an OpenJD parameter."""
        return text

    def to_text(self, value: Any) -> str:
        return str(value)

    def openjd(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its part of a parameter's definition, and of that definition's userInterface."""
        return {"type": "STRING"}, {"control": "LINE_EDIT"}


class Text(Kind):
    def __init__(self, tidy: Callable[[str], str] = str, *, length: range | None = None) -> None:
        self._tidy, self._length = tidy, length

    def from_text(self, text: str, label: str) -> str:
        return self._tidy(text)

    def openjd(self) -> tuple[dict[str, Any], dict[str, Any]]:
        definition, form = super().openjd()
        if self._length:
            definition |= {"minLength": self._length[0], "maxLength": self._length[-1]}
        return definition, form


class Choice(Kind):
    """The bundle's template checks the value, since a bundle may allow other choices."""

    keyword_type = str

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def openjd(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"type": "STRING", "allowedValues": list(self.choices)}, {"control": "DROPDOWN_LIST"}


class Switch(Kind):
    keyword_type = bool

    def from_keyword(self, value: Any, label: str) -> bool:
        return bool(value)

    def from_text(self, text: str, label: str) -> bool:
        return text.lower() == "true"

    def to_text(self, value: Any) -> str:
        return "true" if value else "false"

    def openjd(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"type": "STRING", "allowedValues": ["true", "false"]}, {"control": "CHECK_BOX"}


class Count(Kind):
    keyword_type = int

    def __init__(self, least: int, most: int | None = None) -> None:
        self.least, self.most = least, most

    def from_keyword(self, value: Any, label: str) -> int:
        if not (type(value) is int and value >= self.least):
            raise FarmError(f"{label} {value!r}: give a whole number, {self.least} or more.")
        if self.most and value > self.most:
            raise FarmError(f"{label} {value}: give {self.most:,} at most.")
        return value

    def from_text(self, text: str, label: str) -> int:
        if not (number := _number(text, label)).is_integer():
            raise FarmError(f"{label} = {text}: must be a whole number.")
        return int(number)

    def openjd(self) -> tuple[dict[str, Any], dict[str, Any]]:
        most = {"maxValue": self.most} if self.most else {}
        return {"type": "INT", "minValue": self.least} | most, {"control": "SPIN_BOX"}


class Amount(Kind):
    """An option takes a positive number. A parameter may use 0 for none, as it can't be blank."""

    keyword_type = float

    def __init__(self, example: str, *, least: float = 0) -> None:
        self._example, self._least = example, least

    def from_keyword(self, value: Any, label: str) -> float:
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise FarmError(f"{label} {value!r}: give a number of {self._example}.")
        return value

    def from_text(self, text: str, label: str) -> float:
        return _number(text, label)

    def openjd(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"type": "FLOAT", "minValue": self._least}, {"control": "SPIN_BOX"}


class Folder(Kind):
    def __init__(self, flow: str = "IN") -> None:
        self.flow = flow

    def from_keyword(self, value: Any, label: str) -> Path | None:
        return Path(value) if value else None

    def from_text(self, text: str, label: str) -> Path | None:
        if "://" in text:
            raise FarmError(f"{label} = {text}: must be a path on this machine.")
        return Path(text) if text else None

    def to_text(self, value: Any) -> str:
        return str(value or "")

    def openjd(self) -> tuple[dict[str, Any], dict[str, Any]]:
        definition = {"type": "PATH", "objectType": "DIRECTORY", "dataFlow": self.flow}
        return definition, {"control": "CHOOSE_DIRECTORY"}


class File(Folder):
    """`label` and `patterns` filter the file chooser of the submitter's form."""

    def __init__(self, label: str = "", *patterns: str) -> None:
        super().__init__()
        self._filter = {"label": label, "patterns": list(patterns)}

    def openjd(self) -> tuple[dict[str, Any], dict[str, Any]]:
        filters = [self._filter, {"label": "All files", "patterns": ["*"]}]
        definition = super().openjd()[0] | {"objectType": "FILE"}
        return definition, {"control": "CHOOSE_INPUT_FILE", "fileFilters": filters}


class Words(Kind):
    """A program's arguments. One text is split as a shell would split it."""

    keyword_type: ClassVar[Any] = str | Sequence[object]

    def from_keyword(self, value: Any, label: str) -> list[str]:
        return self.from_text(value, label) if isinstance(value, str) else list(map(str, value))

    def from_text(self, text: str, label: str) -> list[str]:
        return _split(text, label)

    def to_text(self, value: Any) -> str:
        return shlex.join(value)


class Command(Words):
    def from_text(self, text: str, label: str) -> list[str]:
        if not (words := _split(text, label)):
            raise FarmError(f"{label} is empty. Give one, such as `python train.py`.")
        if found := re.search(_SHELL_SYNTAX, re.sub(QUOTED, "_", text)):
            raise FarmError(
                f"{label} = {text}: no shell reads it, so `{found[0].strip()}` would be plain "
                f"text. For a shell, write: {shlex.join(['bash', '-c', text])}"
            )
        return words


class Items(Words):
    """An option that may be repeated. One text is one item."""

    keyword_type = PathLike | Sequence[object]

    def from_keyword(self, value: Any, label: str) -> list[str]:
        items = [value] if isinstance(value, str | os.PathLike) else value
        return [str(item) for item in items] if value else []


class Names(Items):
    """Items that hold no space or comma, so that either may separate them."""

    def from_text(self, text: str, label: str) -> list[str]:
        return text.replace(",", " ").split()

    def to_text(self, value: Any) -> str:
        return " ".join(value)


class Assignments(Kind):
    """Values by name, typed as NAME=VALUE."""

    keyword_type = Mapping[str, object]

    def from_keyword(self, value: Any, label: str) -> dict[str, Any]:
        return {str(name): item for name, item in value.items()}

    def from_words(self, words: Iterable[str], label: str) -> dict[str, str]:
        values: dict[str, str] = {}
        for name, value in (self._pair(word, label) for word in words):
            if values.setdefault(name, value) != value:
                raise self._given_twice(name, label)
        return values

    def _pair(self, word: str, label: str) -> tuple[str, str]:
        name, equals, value = word.partition("=")
        if not equals:
            raise FarmError(f"{label} {word}: has no value. Write {label} {word}=VALUE.")
        return name, value

    def _given_twice(self, name: str, label: str) -> FarmError:
        return FarmError(f"{label} {name}: given twice. Keep one.")

    def from_text(self, text: str, label: str) -> dict[str, str]:
        return self.from_words(_split(text, label), label)

    def to_text(self, value: Any) -> str:
        return assignments(value)


class Patterns(Assignments):
    """Regular expressions that find metrics in a log."""

    def _pair(self, word: str, label: str) -> tuple[str, str]:
        return named_pattern(word)


class Sources(Assignments):
    """Inputs by name. One may have none, and is then under the empty name."""

    keyword_type: ClassVar[Any] = PathLike | Mapping[str, PathLike]

    def from_keyword(self, value: Any, label: str) -> dict[str, str]:
        if isinstance(value, str | os.PathLike):
            value = [os.fspath(value)] if value else []
        if not isinstance(value, Mapping):
            value = self.from_words(map(str, value), label)
        for name, source in value.items():
            if name and not re.fullmatch(NAME, str(name)):
                raise FarmError(f"{label} {name}=...: a name has letters, digits, _ and - only.")
            if name and not source:
                raise FarmError(f"{label} {name}=: has no source. Give a folder or an address.")
        return {str(name): str(source) for name, source in value.items() if source}

    def _pair(self, word: str, label: str) -> tuple[str, str]:
        found = re.fullmatch(f"({NAME})=(.*)", word, re.DOTALL)
        # A folder may be called `date=2026-01-01`.
        return (found[1], found[2]) if found and not os.path.lexists(word) else ("", word)

    def _given_twice(self, name: str, label: str) -> FarmError:
        if name:
            return super()._given_twice(name, label)
        return FarmError(
            f"{label} is given twice. Name each, as in {label} train=FOLDER {label} test=FOLDER, "
            "and write {data.train} and {data.test} in the command."
        )


class ValueLists(Assignments):
    """For each name, a list of values or the text that stands for one."""

    def from_keyword(self, value: Any, label: str) -> dict[str, Any]:
        return {
            str(name): [*map(str, item)]
            if isinstance(item, Iterable) and not isinstance(item, str)
            else str(item)
            for name, item in value.items()
        }


class Variables(Assignments):
    def from_keyword(self, value: Any, label: str) -> dict[str, str]:
        variables = {name: str(item) for name, item in super().from_keyword(value, label).items()}
        for name in variables:
            if _variable(f"{name}=", label)[1]:
                raise FarmError(f"{label} {name.partition('=')[0]}=...: a name holds no `=`.")
        return variables

    def _pair(self, word: str, label: str) -> tuple[str, str]:
        return _variable(word, label)


def assignments(values: Mapping[str, object]) -> str:
    return shlex.join(f"{name}={value}" for name, value in values.items())


def _variable(word: str, label: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
        # Only the name is repeated: a value typed here by mistake may be a secret.
        raise FarmError(
            f"{label} {name}: write NAME=VALUE, with letters, digits and _ in the name."
        )
    if name in _SET_BY_THE_RUNTIME:
        raise FarmError(f"{label} {name}: each trial is given a folder of its own. Remove it.")
    return name, value


def _number(text: str, label: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise FarmError(f"{label} = {text}: must be a number, 0 or more.")
    return number


def without_continuations(line: str) -> str:
    """A shell drops a backslash that ends a line, with that line's end, but in single quotes."""
    pieces = r"""\\[ \t]*\r?\n|\\.|'[^']*'|"(?:\\.|[^"\\])*\""""

    def joined(found: re.Match[str]) -> str:
        if found[0][0] == '"':
            return re.sub(r"\\\r?\n|(\\.)", r"\1", found[0])
        return "" if found[0][-1] == "\n" else found[0]

    return re.sub(pieces, joined, line, flags=re.DOTALL)


def split_words(line: str) -> list[str]:
    """As a shell would. The ValueError says what to mend."""
    if "\N{NO-BREAK SPACE}" in re.sub(QUOTED, "_", line):
        raise ValueError("it holds no-break spaces, as text from a web page does. Retype them.")
    try:
        return shlex.split(without_continuations(line))
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}. Check its quotes.") from None


def _split(text: str, label: str) -> list[str]:
    try:
        return split_words(text)
    except ValueError as error:
        raise FarmError(f"{label}: {error}") from None
