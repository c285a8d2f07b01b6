"""A trial's command line."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from cuda_farm.core.yaml_file import TRUTHS
from cuda_farm.spec.sweep import typed
from cuda_farm.spec.sweep_design import STYLES, Passing

# `${name}` is Hydra's or a shell's, and `{{name}}` stands for the text `{name}`.
_PLACEHOLDER = re.compile(r"\$\{+[^{}]*\}|\{(?P<escaped>\{[^{}]+\})\}|\{(?P<name>[^{}]+)\}")
# Negative numbers that argparse takes for options.
_LIKE_AN_OPTION = re.compile(r"-(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,3}|-\d+\.")
# Text that Hydra reads with no quotes, and a list or a mapping that the user wrote for it.
_FIT_FOR_HYDRA = re.compile(r"[\w/.+:@%*?|$\\-]+|\$?[\[{].*[\]}]|'.*'|\".*\"", re.ASCII)
_UNWANTED_VALUE = re.compile(
    r"unrecognized arguments|unexpected extra argument|ignored explicit argument|not take a value"
)


def fill(
    command: list[str],
    folders: dict[str, str],
    values: dict[str, Any],
    passing: Passing | None = None,
) -> list[str]:
    """A value goes where `{name}` stands, or else at the end, as `passing` says."""
    passing = passing or Passing()
    known = {name: _text(value) for name, value in values.items()} | folders
    named = {found["name"] for word in command for found in _PLACEHOLDER.finditer(word)}
    placed = named - folders.keys()

    def replacement(found: re.Match[str]) -> str:
        if escaped := found["escaped"]:
            return escaped if escaped[1:-1] in known else found[0]
        text = known.get(found["name"], found[0])
        return as_own_word(text) if found[0] == found.string else text

    # One pass, so that a value which looks like a placeholder stays as it is.
    words = [_PLACEHOLDER.sub(replacement, word) for word in command]
    for name, value in values.items():
        if not (name in placed or passing.wandb):  # whose file says where the values go
            words += _option(name, value, passing)
    return words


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
    return value if isinstance(value, str) else json.dumps(typed(value))
