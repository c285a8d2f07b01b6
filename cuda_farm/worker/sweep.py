"""Reads a sweep file, and lists its trials. Every task of a job gets the same list."""

import hashlib
import itertools
import json
import math
import random
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_farm.worker.errors import FarmError, suggestion
from cuda_farm.worker.yaml_file import KeyPath, YamlFile, dotted, read_yaml

MAX_TRIALS = 10_000
KEYS = ("grid", "random", "samples", "seed", "minimize", "maximize")
RANGES = ("uniform", "log_uniform", "int")
SINGLE_RUN = "main"

Draw = Callable[[random.Random], Any]


@dataclass(frozen=True, kw_only=True)
class Trial:
    name: str
    # Follows from the values, so a checkpoint finds its trial in a sweep that has since grown.
    key: str
    values: dict[str, Any]  # scalars are text, as typed


@dataclass(frozen=True, kw_only=True)
class Sweep:
    trials: list[Trial]
    metric: str | None = None
    goal: str | None = None  # minimize or maximize


def read_sweep(path: Path | None) -> Sweep:
    """With no file, the sweep is one trial with no values."""
    if path is None:
        return Sweep(trials=[Trial(name=SINGLE_RUN, key=SINGLE_RUN, values={})])
    return _Reader(read_yaml(path)).sweep()


def typed(value: Any) -> Any:
    """A value as JSON would have it: `3e-4` is a number, and `007` is still text."""
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,17})", value):
        return int(value)
    is_decimal = re.fullmatch(
        r"[-+]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)(e[-+]?\d+)?", value.lower()
    )
    if is_decimal and math.isfinite(float(value)):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


class _Reader:
    def __init__(self, file: YamlFile) -> None:
        self._file = file
        if not isinstance(file.data, dict):
            raise FarmError(
                f"{file.path}: holds no sweep. Write `grid:`, then `  lr: [0.1, 0.01]`."
            )
        self._spelling: dict[str, str] = {}
        for key in file.data:
            if key.lower() not in KEYS:
                raise self._error((key,), f"no such key. {suggestion(key, KEYS)}")
            if self._spelling.setdefault(key.lower(), key) != key:
                raise self._error((key,), "is repeated. Keep one.")

    def sweep(self) -> Sweep:
        grid = {name: self._choices(key, value) for name, key, value in self._options("grid")}
        draws = {name: self._draw(key, value) for name, key, value in self._options("random")}
        if not grid and not draws:
            raise self._error((), "has no values to try. Put some under `grid:` or `random:`.")
        if both := sorted(grid.keys() & draws.keys()):
            raise self._error((self._spelling["random"], both[0]), "is in the grid too. Keep one.")
        samples = self._samples(is_random=bool(draws))
        count = math.prod(map(len, grid.values())) * samples
        if count > MAX_TRIALS:
            shown = f"{count:,}" if count < 10**15 else "far too many"
            raise self._error(
                (),
                f"makes {shown} trials, and the limit is {MAX_TRIALS:,}. Use fewer values, or "
                "`random:` with fewer `samples:`.",
            )
        seed = self._whole("seed", default=0)
        # One generator a name: more samples, or another name, leave the earlier draws as they are.
        generators = {name: random.Random(f"{seed} {name}") for name in draws}
        drawn = [
            {name: draw(generators[name]) for name, draw in draws.items()} for _ in range(samples)
        ]
        points = [
            dict(zip(grid, point, strict=True)) | sample
            for sample in drawn
            for point in itertools.product(*grid.values())
        ]
        metric, goal = self._objective()
        return Sweep(trials=_trials(points), metric=metric, goal=goal)

    def _get(self, key: str) -> tuple[KeyPath, Any]:
        spelling = self._spelling.get(key, key)
        return (spelling,), self._file.data.get(spelling)

    def _error(self, key: KeyPath, problem: str) -> FarmError:
        subject = f"{dotted(key)}: " if key else ""
        return FarmError(f"{self._file.locate(key)}: {subject}{problem}")

    def _options(self, section: str) -> list[tuple[str, KeyPath, Any]]:
        key, options = self._get(section)
        if not isinstance(options or {}, dict):
            raise self._error(key, "must map names to values, as in `lr: [0.1, 0.01]`.")
        for name in options or {}:
            if not re.fullmatch(r"-{0,2}\w[\w./-]*", name):
                raise self._error((*key, name), "isn't an option's name, such as batch-size.")
        return [(name, (*key, name), value) for name, value in (options or {}).items()]

    def _choices(self, key: KeyPath, value: Any) -> list[Any]:
        if not isinstance(value, list) or not value:
            shown = value if isinstance(value, str) else "0.1, 0.01"
            raise self._error(key, f"must be a list with something in it, as in [{shown}].")
        if "\\u0000" in json.dumps(value):
            raise self._error(key, "holds a NUL character, which no argument can. Remove it.")
        return value

    def _draw(self, key: KeyPath, value: Any) -> Draw:
        # Only random() is promised to give the same numbers on every Python.
        if not isinstance(value, dict):
            choices = self._choices(key, value)
            return lambda generator: choices[int(generator.random() * len(choices))]
        if len(value) != 1:
            raise self._error(key, "must be a list, or one range such as {uniform: [0, 1]}.")
        [(spelling, bounds)] = value.items()
        kinds = {kind.replace("_", ""): kind for kind in RANGES}
        kind = kinds.get(re.sub("[-_]", "", spelling.lower()))
        if kind is None:
            raise self._error((*key, spelling), f"no such range. {suggestion(spelling, RANGES)}")
        low, high = self._bounds((*key, spelling), bounds, kind)
        if kind == "int":
            return lambda generator: str(int(low) + int(generator.random() * (high - low + 1)))
        if kind == "uniform":
            return lambda generator: f"{low + generator.random() * (high - low):.6g}"
        return lambda generator: f"{low * (high / low) ** generator.random():.6g}"

    def _bounds(self, key: KeyPath, bounds: Any, kind: str) -> tuple[float, float]:
        with suppress(TypeError, ValueError):
            low, high = map(float, bounds if isinstance(bounds, list) else [])
            allowed = {"int": low.is_integer() and high.is_integer(), "log_uniform": low > 0}
            if 0 <= high - low < math.inf and allowed.get(kind, True):
                return low, high
        numbers = {"int": "whole numbers", "log_uniform": "numbers above 0"}.get(kind, "numbers")
        raise self._error(key, f"must be two {numbers}, as [LOW, HIGH].")

    def _samples(self, *, is_random: bool) -> int:
        key, value = self._get("samples")
        if is_random and value is None:
            raise self._error(self._get("random")[0], "needs a count. Add `samples: 20`.")
        if value is not None and not is_random:
            raise self._error(key, "counts draws from `random:`, and there is none. Remove it.")
        if (samples := self._whole("samples", default=1)) < 1:
            raise self._error(key, f"{value} is too few. Give 1 or more.")
        return samples

    def _whole(self, name: str, *, default: int) -> int:
        key, value = self._get(name)
        with suppress(TypeError, ValueError):
            if (number := float(default if value is None else value)).is_integer():
                return int(number)
        raise self._error(key, f"{value} isn't a whole number. Write digits alone, such as 20.")

    def _objective(self) -> tuple[str | None, str | None]:
        given = [goal for goal in ("minimize", "maximize") if self._get(goal)[1] is not None]
        if not given:
            return None, None
        key, metric = self._get(given[-1])
        if len(given) > 1 or not isinstance(metric, str):
            raise self._error(key, "trials are ranked by one metric. Name one, under one key.")
        return metric, given[0]


def _trials(points: list[dict[str, Any]]) -> list[Trial]:
    width = max(3, len(str(len(points))))
    repeats: Counter[str] = Counter()
    trials = []
    for number, values in enumerate(points, 1):
        text = json.dumps(typed(values), sort_keys=True)
        repeats[text] += 1
        key = hashlib.sha256(f"{text} {repeats[text]}".encode()).hexdigest()[:16]
        trials.append(Trial(name=f"trial-{number:0{width}}", key=key, values=values))
    return trials
