"""Reads the `parameters` of a Weights & Biases sweep file."""

import math
import re
from collections.abc import Iterator
from typing import Any

from cuda_farm.core.yaml_file import KeyPath
from cuda_farm.spec.search_space import Choice, Dimension, Normal, Range, WholeRange
from cuda_farm.spec.sweep_design import MAX_TRIALS, Fields, SweepFields
from cuda_farm.spec.value_types import exactly

_BOUNDS, _BELL = ("min", "max"), ("mu", "sigma")
# Each distribution, and the keys that it takes.
_DISTRIBUTIONS = {
    "constant": ("value",),
    **dict.fromkeys(("categorical", "categorical_w_probabilities"), ("values", "probabilities")),
    **dict.fromkeys(("int_uniform", "uniform", "log_uniform", "log_uniform_values"), _BOUNDS),
    **dict.fromkeys(("inv_log_uniform", "inv_log_uniform_values"), _BOUNDS),
    **dict.fromkeys(("q_uniform", "q_log_uniform", "q_log_uniform_values"), (*_BOUNDS, "q")),
    **dict.fromkeys(("normal", "log_normal"), _BELL),
    **dict.fromkeys(("q_normal", "q_log_normal"), (*_BELL, "q")),
}
_KEYS = ("value", "values", "probabilities", "distribution", *_BOUNDS, "q", *_BELL, "parameters")
MAX_EXPONENT = 300


def parameters_in(
    reader: SweepFields, key: KeyPath, data: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], KeyPath, Dimension]]:
    """Each with its path among the nested ones, and its place in the file."""
    if not (isinstance(data, dict) and data):
        raise reader.error(key, "must map names to values, as in `lr: {values: [0.1, 0.01]}`.")
    for name, given in data.items():
        reader.check_name((*key, name), name)
        if isinstance(given, dict) and "beta" in str(given.get("distribution")):
            problem = f"{given['distribution']} isn't supported. Use `uniform` or `normal`."
            raise reader.error((*key, name, "distribution"), problem)
        fields = reader.section((*key, name), given, _KEYS)
        if list(fields.found) == ["parameters"]:
            inner = fields.key_of("parameters")
            yield from parameters_in(reader, inner, fields["parameters"], (*path, name))
        else:
            yield (*path, name), fields.key, _dimension(fields)


def count_of_values(reader: SweepFields, key: KeyPath, dimension: Dimension) -> int:
    """In a grid. Past the most trials of a sweep, it stops counting."""
    if isinstance(dimension, Choice):
        return len(dimension.values)
    if isinstance(dimension, Normal) or (
        isinstance(dimension, Range) and (dimension.is_log or not dimension.step)
    ):
        raise reader.error(key, "a grid can't cover this range. Give `values`, or use `random`.")
    width = dimension.high - dimension.low
    if isinstance(dimension, Range):  # unlike a range of integers, it ends before its `max`
        return max(1, math.ceil(min(width / dimension.step, MAX_TRIALS + 1)))
    return int(min(width, MAX_TRIALS)) + 1


def first_values(dimension: Dimension, count: int) -> list[Any]:
    if isinstance(dimension, Choice):
        return list(dimension.values[:count])
    assert not isinstance(dimension, Normal)
    step = dimension.step if isinstance(dimension, Range) else 1
    values = (dimension.low + n * step for n in range(count))
    if isinstance(dimension, Range) and (dimension.is_float or dimension.low % 1):
        return [str(float(f"{value:.12g}")) for value in values]
    return [str(int(value)) for value in values]


def _dimension(fields: Fields) -> Dimension:
    reader = fields.reader
    kind = (
        fields.word("distribution", [*_DISTRIBUTIONS])
        if fields["distribution"]
        else _implied(fields)
    )
    for name in sorted(fields.found.keys() - {"distribution", *_DISTRIBUTIONS[kind]}):
        takes = ", ".join(_DISTRIBUTIONS[kind])
        raise fields.error(
            name, f"has no meaning for the distribution {kind}, which takes {takes}."
        )
    if kind == "constant":
        return Choice(exactly(reader.choices(fields.key_of("value"), [fields["value"]])))
    if kind.startswith("categorical"):
        values = reader.choices(fields.key_of("values"), fields["values"])
        return Choice(exactly(values), _weights(fields, len(values)))
    step = fields.number("q", 1, above=0) if kind.startswith("q_") else 0
    is_float = not (step and _is_whole(fields["q"]))  # W&B's default is 1.0
    if kind.endswith("normal"):
        mean, deviation = fields.number("mu", 0), fields.number("sigma", 1, above=0)
        if "log" in kind and abs(mean) + 7 * deviation > MAX_EXPONENT:
            raise reader.error(
                fields.key, f"{kind} takes mu and sigma of the logarithm. Lower them."
            )
        return Normal(mean, deviation, "log" in kind, step, is_float)
    return _range(fields, kind, step, is_float=is_float)


def _is_whole(text: object) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d_]+", str(text)))


def _implied(fields: Fields) -> str:
    if "value" in fields.found or "values" in fields.found:
        return "constant" if "value" in fields.found else "categorical"
    if not fields.found.keys() & _BOUNDS:
        raise fields.reader.error(fields.key, "needs `value`, `values`, or `min` and `max`.")
    return "int_uniform" if all(_is_whole(fields[name]) for name in _BOUNDS) else "uniform"


def _weights(fields: Fields, count: int) -> list[float]:
    if (given := fields["probabilities"]) is None:
        return []
    try:
        weights = [float(each) for each in given]
    except (TypeError, ValueError):
        weights = []
    if len(weights) != count or min(weights) < 0 or not abs(sum(weights) - 1) < 0.011:
        problem = f"must be {count} numbers, one for each value, that add up to 1."
        raise fields.error("probabilities", problem)
    return weights


def _range(fields: Fields, kind: str, step: float, *, is_float: bool) -> Dimension:
    least = 0 if kind.endswith("_values") else -math.inf
    low, high = (
        fields.whole(name) if kind == "int_uniform" else fields.number(name, above=least)
        for name in _BOUNDS
    )
    if not 0 <= high - low < math.inf:
        raise fields.error("max", f"{fields['max']} is below min, or too far above. Check both.")
    if kind == "int_uniform":
        return WholeRange(low, high)
    if kind.endswith("log_uniform"):
        if max(-low, high) > MAX_EXPONENT:
            problem = f"{kind} takes min and max as exponents of e. For values, use {kind}_values."
            raise fields.reader.error(fields.key, problem)
        low, high = sorted(math.exp(-n if kind.startswith("inv_") else n) for n in (low, high))
    return Range(low, high, "log" in kind, step, is_float)
