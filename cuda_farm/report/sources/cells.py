"""Reads a number as programs write it in a table or in JSON."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

# A number, other text, or nothing.
Cell = float | str | None

_BLANKS = {"", "-", "na", "n/a", "#n/a", "<na>", "none", "null"}
_NAN = re.compile(r"[-+]?(\.?nan(\(\w*\))?|1\.#(ind|qnan)\d*)")
# As an array or a tensor of one number prints itself, in PyTorch, NumPy, JAX and TensorFlow.
_WRAPPED = re.compile(
    r"\b(?:tensor|metatensor|array|np\.\w+|tf\.Tensor)\(\[*([-+\w.]+)\]*(?:,(?:[^()]|\([^()]*\))*+)?\)",
    re.IGNORECASE,
)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
MAX_DEPTH = 3


def unwrapped(text: str) -> str:
    """0.25 for `tensor(0.25, device='cuda:0')`, whose comma would otherwise end its cell."""
    return _WRAPPED.sub(r"\1", text) if "(" in text else text


def cell_of(text: str, *, has_decimal_commas: bool = False) -> Cell:
    try:
        return float(text)
    except ValueError:
        text = text.strip()
    if text.lower() in _BLANKS:
        return None
    if _NAN.fullmatch(text.lower()):
        return math.nan
    digits = text.removesuffix("%").removeprefix("[").removesuffix("]")
    is_grouped = not has_decimal_commas and _THOUSANDS.fullmatch(digits)
    try:
        return float(digits.replace(",", "" if is_grouped else ".")) if ", " not in text else text
    except ValueError:
        return text


def cells_in(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Cell]]:
    """Of a JSON object, with nested names joined by `/`."""
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count("/") < MAX_DEPTH:
            yield from cells_in(value, f"{prefix}{name}/")
        elif type(value) is float or (type(value) is int and abs(value) < 1e300):
            yield prefix + name, float(value)
        elif value is None or isinstance(value, str):
            yield prefix + name, cell_of(unwrapped(value or ""))
