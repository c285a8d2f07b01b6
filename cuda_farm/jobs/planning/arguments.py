"""Lays a resumed run's new arguments over its old ones."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from cuda_farm.core.errors import FarmError

_OPTION = re.compile(r"(--?)([^\W\d][^=\s]*)(=.*)?", re.DOTALL)
_OVERRIDE = re.compile(r"[+~]{0,2}([^\W\d][\w.@/-]*)=.*", re.DOTALL)  # as Hydra takes them


@dataclass
class _Item:
    name: str  # "--lr" for an option, "lr" for an override, and "" for a positional argument
    words: list[str]
    takes_more: bool = False

    @property
    def values(self) -> list[str]:
        return self.words[1:] if self.takes_more else [self.words[0].partition("=")[2]]


class _Ambiguous(Exception):
    pass


def merge_arguments(
    old: Sequence[str], new: Sequence[str], *, of_job_file: bool = False
) -> list[str]:
    try:
        return _merged(old, new) if old and new and old != new else list(new or old)
    except _Ambiguous as why:
        whose, advice = (
            "resumed run's",
            "Give all the arguments that it should have, and add --replace-args.",
        )
        if of_job_file:
            whose, advice = "job file's", "Change them in the file."
        raise FarmError(
            f"The new arguments can't be merged with the {whose}: {why}.\n"
            f"  Before: {shlex.join(old)}\n  New:    {shlex.join(new)}\n"
            f"{advice}"
        ) from None


def named_arguments(words: Sequence[str]) -> dict[str, str]:
    """Each option's and override's value, which for a flag is `true`. The rest has no name."""
    named: dict[str, list[str]] = {}
    for item in _items(words):
        name = item.words[0].partition("=")[0].lstrip("+") if item.name else ""
        named.setdefault(name, []).extend((item.values or ["true"]) if name else item.words)
    return {name: " ".join(values) for name, values in named.items()}


def _merged(old: Sequence[str], new: Sequence[str]) -> list[str]:
    if "--" in (*old, *new):
        raise _Ambiguous("what follows `--` isn't options")
    items, changes = _items(old), _items(new)
    positional = [[item.words for item in each if not item.name] for each in (items, changes)]
    if positional[1] and positional[0] != positional[1]:
        raise _Ambiguous(f"{positional[1][0][0]} has no name, so it may replace one or be added")
    for change in (item for item in changes if item.name):
        earlier, again = ([i for i in each if i.name == change.name] for each in (items, changes))
        if earlier and (len(earlier) > 1 or len(again) > 1):
            raise _Ambiguous(f"{change.name} is given several times")
        if earlier:
            _check_alike(earlier[0], change)
            # Hydra refuses a key that its configuration lacks, unless it has a plus.
            plus = "+" * (earlier[0].words[0][0] == "+" and change.words[0][0] not in "+~")
            earlier[0].words = [plus + change.words[0], *change.words[1:]]
        elif change.name in (_override_in(v) for i in items if i.takes_more for v in i.values):
            raise _Ambiguous(f"{change.name} was the value of an option")
    added = [item for item in changes if item.name and all(i.name != item.name for i in items)]
    # An override that follows an option would be taken for its value.
    overrides = [n for n, item in enumerate(items, 1) if item.name and item.name[0] != "-"]
    if overrides:
        items[overrides[-1] : overrides[-1]] = [item for item in added if item.name[0] != "-"]
        added = [item for item in added if item.name[0] == "-"]
    return [word for item in (*items, *added) for word in item.words]


def _check_alike(earlier: _Item, change: _Item) -> None:
    if len(earlier.values) != len(change.values):
        raise _Ambiguous(f"{change.name} is followed by a different number of values")
    keys = [[_override_in(value) for value in item.values] for item in (earlier, change)]
    if change.name[0] == "-" and any(keys[0]) and keys[0] != keys[1]:
        raise _Ambiguous(f"{change.name} sets something else than it did")


def _items(words: Sequence[str]) -> list[_Item]:
    items: list[_Item] = []
    for word in words:
        is_open = bool(items) and items[-1].takes_more
        if option := _OPTION.fullmatch(word):
            name = option[2].replace("_", "-").removeprefix("no-")
            items.append(_Item(option[1] + name, [word], takes_more=not option[3]))
        elif (name := _override_in(word)) and not (is_open and not items[-1].values):
            items.append(_Item(name, [word]))
        elif is_open:
            items[-1].words.append(word)
        else:
            items.append(_Item("", [word]))
    return items


def _override_in(word: str) -> str:
    return found[1] if (found := _OVERRIDE.fullmatch(word)) else ""
