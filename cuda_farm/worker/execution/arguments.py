"""A trial's command line."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from cuda_farm.core.yaml_file import TRUTHS
from cuda_farm.spec.sweep_design import STYLES, Passing
from cuda_farm.spec.value_types import typed
from cuda_farm.worker.execution.placeholders import Placeholders, names_in

# Negative numbers that argparse takes for options.
_LIKE_AN_OPTION = re.compile(r"-(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,3}|-\d+\.")
# Text that Hydra reads with no quotes, and a list or a mapping that the user wrote for it.
_FIT_FOR_HYDRA = re.compile(r"[\w/.+:@%*?|$\\-]+|\$?[\[{].*[\]}]|'.*'|\".*\"", re.ASCII)
_UNWANTED_VALUE = re.compile(
    r"unrecognized arguments|unexpected extra argument|ignored explicit argument|not take a value"
)


class TrialWords:
    """Gives a trial its folders and its values. `paths` are as `Placeholders` takes them."""

    def __init__(
        self, folders: Mapping[str, str], values: Mapping[str, Any], paths: Mapping[str, str]
    ) -> None:
        self._folders, self._in_values = folders, Placeholders(folders, paths)
        self.values = {name: self._with_folders(value) for name, value in values.items()}
        known = {name: _text(value) for name, value in self.values.items()} | dict(folders)
        self._all = Placeholders(known, paths)

    def in_text(self, text: str) -> str:
        return self._all.in_text(text)

    def in_command(self, words: Sequence[str]) -> list[str]:
        pairs = zip(words, self._all.in_command(words), strict=True)
        return [new if new == old else as_own_word(new) for old, new in pairs]

    def with_options(
        self, words: Sequence[str], passing: Passing, variables: Iterable[str] = ()
    ) -> list[str]:
        """A value goes where its `{name}` stands, in a word or a variable, or else at the end."""
        placed = names_in([*words, *variables]) - self._folders.keys()
        rest = {name: value for name, value in self.values.items() if name not in placed}
        options = (word for name, value in rest.items() for word in _option(name, value, passing))
        return [*self.in_command(words), *options]

    def _with_folders(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._with_folders, value))
        if isinstance(value, dict):
            return {name: self._with_folders(each) for name, each in value.items()}
        filled = self._in_values.in_text(value) if isinstance(value, str) else value
        return value if filled == value else filled


def as_own_word(text: str) -> str:
    """The same number in a form that every parser takes: -0.000033 for -3.3e-05."""
    if not _LIKE_AN_OPTION.fullmatch(text):
        return text
    digits = f"{Decimal(text):f}"
    return digits if "." in digits else f"{digits}.0"


def advice_on_values(log_tail: Sequence[str], values: dict[str, Any], passing: Passing) -> str:
    """For a program that has refused its arguments."""
    complaint = next((line for line in reversed(log_tail) if _UNWANTED_VALUE.search(line)), "")
    if not (complaint and values):
        return ""
    is_hydra = any("--hydra-help" in line for line in log_tail)
    truths = [n for n, v in values.items() if str(v).lower() in TRUTHS and n not in passing.flags]
    blames_one = any(
        re.search(rf"(?i)\b{values[n]}\b|{re.escape(n)}'? does not", complaint) for n in truths
    )
    if passing.wandb:
        macro = "args_no_hyphens" if is_hydra else "args_no_boolean_flags" if blames_one else ""
        return macro and f"Use ${{{macro}}} in the sweep file's `command`."
    if is_hydra and passing.style.startswith("--"):
        return "For Hydra, add `style: name=value` to the sweep file."
    flags = ", ".join([*passing.flags, *truths])
    return f"For options that take no value, add `flags: [{flags}]` to the sweep file." * blames_one


def _option(name: str, value: Any, passing: Passing) -> list[str]:
    option = name if name.startswith("-") else f"--{name}"
    if name in passing.flags:
        return [option] if TRUTHS[str(value or "false").lower()] else []
    if not passing.style.startswith("--"):
        prefix = "" if name.startswith("+") else passing.style.partition("name")[0]
        return [f"{prefix}{name}={_for_hydra(value)}"]
    if value is None:
        return []
    if passing.style != STYLES[0] and not isinstance(value, list):
        return [f"{option}={_text(value)}"]
    return [
        option,
        *(as_own_word(_text(v)) for v in (value if isinstance(value, list) else [value])),
    ]


def _for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_for_hydra(item)}' for key, item in value.items())}}}"
    if value is None or _FIT_FOR_HYDRA.fullmatch(value):
        return value or "null"
    # In quotes, only a quote and the backslashes before one are escaped.
    escaped = re.sub(r"(\\+)(?='|\Z)", r"\1\1", value).replace("'", "\\'")
    return f"'{escaped}'"


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return exact if isinstance(exact := typed(value), str) else json.dumps(exact)
