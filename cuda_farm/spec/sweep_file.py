"""Reads our own format of sweep file."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cuda_farm.core.errors import suggestion
from cuda_farm.core.yaml_file import TRUTHS, KeyPath, YamlFile
from cuda_farm.spec.metric_patterns import compiled
from cuda_farm.spec.search_space import Choice, Dimension, Range, WholeRange
from cuda_farm.spec.sweep_design import MAX_REPORTS, STYLES, Design, EarlyStop, Passing, SweepFields

KEYS = (
    *("grid", "random", "samples", "seed", "minimize", "maximize", "rank_by", "metrics"),
    *("early_stop", "search", "flags", "style"),
)
RANGES = ("uniform", "log_uniform", "int")
GRACE, REDUCTION = 3, 3


class SweepFile(SweepFields):
    def __init__(self, file: YamlFile) -> None:
        super().__init__(file)
        if not isinstance(file.data, dict):
            raise self.error((), "holds no sweep. Write `grid:`, then `  lr: [0.1, 0.01]`.")
        self._top = self.section((), file.data, KEYS)

    def design(self) -> Design:
        top = self._top
        grid = {name: self.choices(key, value) for name, key, value in self._options("grid")}
        space = {name: self._dimension(key, value) for name, key, value in self._options("random")}
        if not grid and not space:
            raise self.error((), "has no values to try. Put some under `grid:` or `random:`.")
        if both := sorted(grid.keys() & space.keys()):
            raise self.error((*top.key_of("random"), both[0]), "is in the grid too. Keep one.")
        samples = self._samples(is_random=bool(space))
        self.check_count(
            math.prod(map(len, grid.values())) * samples,
            advice="Use fewer values, or `random:` with fewer `samples:`.",
        )
        metric, goal = self._objective()
        return Design(
            grid=grid,
            space=space,
            samples=samples,
            seed=top.whole("seed", 0),
            is_adaptive=self._is_adaptive(grid, space),
            metric=metric,
            goal=goal,
            uses_best=top.word("rank_by", ("last", "best")) == "best",
            metrics=self._metrics(),
            early_stop=self._early_stop(),
            passing=Passing(style=top.word("style", STYLES), flags=self._flags(grid, space)),
        )

    def _options(self, section: str) -> list[tuple[str, KeyPath, Any]]:
        key, options = self._top.key_of(section), self._top[section] or {}
        if not isinstance(options, dict):
            raise self.error(key, "must map names to values, as in `lr: [0.1, 0.01]`.")
        for name in options:
            self.check_name((*key, name), name)
        return [(name, (*key, name), value) for name, value in options.items()]

    def _dimension(self, key: KeyPath, value: Any) -> Dimension:
        if not isinstance(value, dict):
            return Choice(self.choices(key, value))
        if len(value) != 1:
            raise self.error(key, "must be a list, or one range such as {uniform: [0, 1]}.")
        [(spelling, bounds)] = value.items()
        kinds = {kind.replace("_", ""): kind for kind in RANGES}
        kind = kinds.get(re.sub("[-_]", "", spelling.lower()))
        if kind is None:
            raise self.error((*key, spelling), f"no such range. {suggestion(spelling, RANGES)}")
        low, high = self._bounds((*key, spelling), bounds, kind)
        return WholeRange(low, high) if kind == "int" else Range(low, high, kind == "log_uniform")

    def _bounds(self, key: KeyPath, bounds: Any, kind: str) -> tuple[float, float]:
        with suppress(TypeError, ValueError):
            low, high = map(float, bounds if isinstance(bounds, list) else [])
            allowed = {"int": low.is_integer() and high.is_integer(), "log_uniform": low > 0}
            if 0 <= high - low < math.inf and allowed.get(kind, True):
                return low, high
        numbers = {"int": "whole numbers", "log_uniform": "numbers above 0"}.get(kind, "numbers")
        raise self.error(key, f"must be two {numbers}, as [LOW, HIGH].")

    def _samples(self, *, is_random: bool) -> int:
        top = self._top
        if is_random and top["samples"] is None:
            raise top.error("random", "needs a count. Add `samples: 20`.")
        if top["samples"] is not None and not is_random:
            raise top.error("samples", "counts draws from `random:`, and there is none. Remove it.")
        return top.whole("samples", 1, least=1)

    def _is_adaptive(self, grid: Mapping[str, list[Any]], space: Mapping[str, Dimension]) -> bool:
        if self._top.word("search", ("random", "tpe")) == "random":
            return False
        if varied := [name for name, values in grid.items() if values[1:] or not space]:
            raise self.error(
                (*self._top.key_of("grid"), varied[0]),
                "`search: tpe` chooses every value itself. Move this under `random:`.",
            )
        return True

    def _early_stop(self) -> EarlyStop | None:
        given = self._top["early_stop"]
        if not isinstance(given, dict):
            if (is_wanted := TRUTHS.get(str(given or "false").lower())) is None:
                problem = f"{given} isn't a choice. Write `true`, or {{grace: 3, reduction: 3}}."
                raise self._top.error("early_stop", problem)
            return EarlyStop.from_grace(GRACE, REDUCTION) if is_wanted else None
        fields = self.section(self._top.key_of("early_stop"), given, ("grace", "reduction"))
        if (grace := fields.whole("grace", GRACE, least=1)) > MAX_REPORTS:
            raise fields.error("grace", f"{grace:,} is too many. Give {MAX_REPORTS:,} at most.")
        return EarlyStop.from_grace(grace, fields.whole("reduction", REDUCTION, least=2))

    def _flags(self, grid: Mapping[str, list[Any]], space: Mapping[str, Dimension]) -> list[str]:
        top, flags = self._top, []
        names = {name.lstrip("-"): name for name in (*grid, *space)}
        given = top["flags"] or []
        for typed in map(str, given if isinstance(given, list) else [given]):
            if (name := names.get(typed.lstrip("-"))) is None:
                raise top.error("flags", f"{typed} isn't in the sweep. {suggestion(typed, names)}")
            values = grid.get(name) or getattr(space[name], "values", ["a range"])
            for value in (v for v in values if str(v or "false").lower() not in TRUTHS):
                raise top.error("flags", f"{name} holds {value}, and a flag is true or false.")
            flags.append(name)
        return flags

    def _metrics(self) -> dict[str, str]:
        key, patterns = self._top.key_of("metrics"), self._top["metrics"] or {}
        if not isinstance(patterns, dict):
            raise self.error(key, "must map names to patterns, as in `loss: 'loss ([0-9.]+)'`.")
        for name, pattern in patterns.items():
            try:
                if not isinstance(pattern, str):
                    raise ValueError("must be a regular expression. Put it in single quotes.")
                compiled(pattern)
            except ValueError as error:
                raise self.error((*key, name), str(error)) from None
        return dict(patterns)

    def _objective(self) -> tuple[str | None, str | None]:
        given = [goal for goal in ("minimize", "maximize") if self._top[goal] is not None]
        if not given:
            return None, None
        if len(given) > 1 or not isinstance(metric := self._top[given[0]], str):
            problem = "trials are ranked by one metric. Name one, under one key."
            raise self._top.error(given[-1], problem)
        return metric, given[0]
