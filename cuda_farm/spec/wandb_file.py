"""Reads a sweep file of Weights & Biases."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cuda_farm.core.errors import suggestion
from cuda_farm.core.yaml_file import YamlFile
from cuda_farm.spec.search_space import Choice, Dimension
from cuda_farm.spec.sweep_design import (
    MAX_REPORTS,
    MAX_RUNGS,
    MAX_TRIALS,
    Design,
    EarlyStop,
    Passing,
    SweepFields,
    WandbRun,
)
from cuda_farm.spec.value_types import typed
from cuda_farm.spec.wandb_parameters import count_of_values, first_values, parameters_in

KEYS = ("program", "method", "metric", "parameters", "early_terminate", "run_cap", "command")
_LABELS = ("name", "description", "project", "entity", "controller", "apiversion", "kind")
_REFUSED = {
    "job": "names a job of W&B Launch. Give `program` instead.",
    "image_uri": "is for W&B Launch. Remove it, and pass --image.",
    "scheduler": "names a scheduler of W&B Launch. Remove it, and choose a `method`.",
    "tune": "asks for Ray Tune's search. Remove it, and choose a `method`.",
    "metrics": "names several objectives, and trials are ranked by one. Name it under `metric`.",
}
ARGUMENT_MACROS = (
    *("args", "args_no_boolean_flags", "args_no_hyphens", "args_no_equals"),
    *("args_json", "args_json_file", "args_append_hydra", "args_override_hydra"),
)
MACRO = re.compile(r"\$\{(\w+)\}")
VARIABLE_MACRO = re.compile(r"\$\{envvar:([^}]*)\}")
_DEFAULT_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")


def is_wandb_sweep(data: Any) -> bool:
    """A job file has `parameters` too, and neither that nor our own sweeps have the others."""
    keys = {key.lower() for key in data} if isinstance(data, dict) else set()
    return bool(keys & {"method", "program"}) and not keys & {"grid", "random", "run"}


def _reached_part(
    space: Mapping[str, Dimension], counts: Mapping[str, int], trials: int
) -> dict[str, list[Any]]:
    """The values that the first trials of a grid take. Its last name changes fastest."""
    grid = {}
    for name in reversed(list(counts)):
        grid[name] = first_values(space[name], min(counts[name], trials))
        trials = -(-trials // counts[name])
    return dict(reversed(grid.items()))


def _without_repeats(dimension: Dimension) -> Dimension:
    if not isinstance(dimension, Choice):
        return dimension
    return Choice(list({json.dumps(typed(value)): value for value in dimension.values}.values()))


class WandbFile(SweepFields):
    def __init__(self, file: YamlFile) -> None:
        super().__init__(file)
        for key in (key for key in file.data if key.lower() in _REFUSED):
            raise self.error((key,), _REFUSED[key.lower()])
        self._top = self.section((), file.data, (*KEYS, *_LABELS))
        self._notes: list[str] = []

    def design(self) -> Design:
        top = self._top
        if top["method"] is None:
            raise self.error((), "needs a `method`: grid, random or bayes. Add one.")
        method = top.word("method", ("grid", "random", "bayes"))
        found = list(parameters_in(self, top.key_of("parameters"), top["parameters"]))
        paths = {".".join(path): path for path, _, _ in found}
        if len(paths) < len(found):
            raise top.error("parameters", "has a name both nested and with dots. Keep one.")
        space = {".".join(path): dimension for path, _, dimension in found}
        counts: dict[str, int] = {}
        cap = top.whole("run_cap", 1, least=1)
        if method == "grid":
            found = [(path, key, _without_repeats(each)) for path, key, each in found]
            space = {".".join(path): dimension for path, _, dimension in found}
            counts = {".".join(path): count_of_values(self, key, d) for path, key, d in found}
            count = math.prod(counts.values())
            cap = count if top["run_cap"] is None else min(cap, count)
        elif top["run_cap"] is None:
            problem = f"{method} would run for ever. Say how many trials, as in `run_cap: 20`."
            raise top.error("method", problem)
        self.check_count(cap, advice=f"Set `run_cap` to {MAX_TRIALS} or less.")
        grid = _reached_part(space, counts, cap)
        metric, goal = self._objective()
        if method == "bayes":
            self._note_on_bayes(space)
        return Design(
            grid=grid,
            space={} if grid else space,
            samples=1 if grid else cap,
            at_most=cap,
            is_adaptive=method == "bayes",
            metric=metric,
            goal=goal,
            early_stop=self._early_stop(),
            passing=Passing(wandb=self._run(paths)),
            notes=self._notes,
        )

    def _note_on_bayes(self, space: Mapping[str, Dimension]) -> None:
        note = "`bayes` searches with Optuna's TPE here, and not with a Gaussian process."
        has_weights = any(isinstance(each, Choice) and each.weights for each in space.values())
        self._notes.append(note + " It doesn't use `probabilities`." * has_weights)

    def _objective(self) -> tuple[str | None, str | None]:
        if (given := self._top["metric"]) is None:
            return None, None
        known = ("name", "goal", "target", "impute", "impute_while_running")
        fields = self.section(self._top.key_of("metric"), given, known)
        if not isinstance(fields["name"], str):
            raise self._top.error("metric", "needs the `name` of one metric. Add it.")
        if fields["target"] is not None:
            problem = "a sweep can't end at a value here. Remove it: `run_cap` ends the sweep."
            raise fields.error("target", problem)
        if fields["impute"] or fields["impute_while_running"]:
            self._notes.append("`impute` isn't used: a failed trial counts as the worst.")
        return fields["name"], fields.word("goal", ("minimize", "maximize"))

    def _early_stop(self) -> EarlyStop | None:
        if (given := self._top["early_terminate"]) is None:
            return None
        known = ("type", "min_iter", "max_iter", "s", "eta", "strict")
        fields = self.section(self._top.key_of("early_terminate"), given, known)
        fields.word("type", ("hyperband",))
        eta = fields.number("eta", 3, above=1)
        if fields["max_iter"] is None:
            stop = EarlyStop.from_grace(fields.whole("min_iter", least=1), eta)
        else:
            rung, rungs = float(min(fields.whole("max_iter", least=1), MAX_REPORTS)), set()
            for _ in range(min(fields.whole("s", least=1), MAX_RUNGS)):
                rungs.add(int(rung := rung / eta))
            stop = EarlyStop(sorted(rungs - {0}), eta)
        if not stop.rungs:
            raise self._top.error("early_terminate", "has no bracket that a trial could reach.")
        rungs_text = ", ".join(map(str, stop.rungs[:4])) + " and so on" * bool(stop.rungs[4:])
        self._notes.append(
            f"`hyperband` is successive halving here. After {rungs_text} reports, a trial goes on "
            f"if its latest value is among the best 1 in {eta:g}."
            + " `strict` has no effect."
            * (fields["strict"] is not None)
        )
        return stop

    def _run(self, paths: Mapping[str, Sequence[str]]) -> WandbRun:
        top = self._top
        given = self.choices(top.key_of("command"), top["command"] or list(_DEFAULT_COMMAND))
        if not all(isinstance(word, str) for word in (*given, top["program"] or "")):
            raise top.error("command", "must be a list of words, and `program` one word.")
        given = list(map(str, given))
        replaced = {"env": "", "interpreter": "python", "program": top["program"] or ""}
        macros = [found[1] if (found := MACRO.fullmatch(word)) else "" for word in given]
        for macro in (
            each for each in macros if each and each not in (*replaced, *ARGUMENT_MACROS)
        ):
            problem = f"has no macro {macro}. {suggestion(macro, (*replaced, *ARGUMENT_MACROS))}"
            raise top.error("command", problem)
        ends = [n for n, macro in enumerate(macros) if macro in ARGUMENT_MACROS]
        ends += [
            n + 1
            for n, word in enumerate(given)
            if word == "${program}" or word.endswith((".py", ".sh")) or given[n - 1] == "-m"
        ]
        end = min(ends, default=len(given))
        words = [replaced.get(macro, word) for macro, word in zip(macros, given, strict=True)]
        lacks_program = "program" in macros and not top["program"]
        labels = {f"WANDB_{n.upper()}": str(top[n]) for n in ("project", "entity") if top[n]}
        return WandbRun(
            start=[] if lacks_program else list(filter(None, words[:end])),
            arguments=list(filter(None, words[end:])),
            paths=paths,
            variables=labels,
            name=str(top["name"] or ""),
        )
