"""Lists a sweep's trials. Every task of a job gets the same list."""

import hashlib
import itertools
import json
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuda_farm.core.records import PlannedSweep
from cuda_farm.core.yaml_file import read_yaml
from cuda_farm.spec.search_space import Dimension
from cuda_farm.spec.sweep_design import Design, EarlyStop, Passing
from cuda_farm.spec.sweep_file import SweepFile
from cuda_farm.spec.value_types import as_wandb_reads, typed
from cuda_farm.spec.wandb_file import WandbFile, is_wandb_sweep

SINGLE_RUN = "main"
# The sweep file that planning makes of `--each`: a list of values for each name, as JSON.
EACH_FILE = "cuda-farm-each.json"


@dataclass(frozen=True, kw_only=True)
class Trial:
    name: str
    # Follows from the values, so a checkpoint finds its trial in a sweep that has since grown.
    # In an adaptive sweep it follows from the ranges, the seed and the trial's number.
    key: str
    values: dict[str, Any]  # scalars are text, as typed


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """In an adaptive one, the values of `trials` are only examples, for checks before it starts."""

    trials: list[Trial]
    metric: str | None = None
    goal: str | None = None  # minimize or maximize
    uses_best: bool = False  # the objective's best value, and not its last
    metrics: dict[str, str] = field(default_factory=dict)  # regular expressions, by name
    adaptive: Mapping[str, Dimension] = field(default_factory=dict)
    seed: int = 0
    early_stop: EarlyStop | None = None
    passing: Passing = field(default_factory=Passing)
    notes: Sequence[str] = ()

    def planned(self) -> PlannedSweep:
        return PlannedSweep(
            trials=[
                {"name": each.name, "key": each.key, "values": {} if self.adaptive else each.values}
                for each in self.trials
            ],
            metric=self.metric,
            goal=self.goal,
            uses_best=self.uses_best,
            is_adaptive=bool(self.adaptive),
            stops_early=bool(self.early_stop),
            is_typed=bool(self.passing.wandb),
        )


def read_sweep(path: Path | None) -> Sweep:
    """With no file, the sweep is one trial with no values."""
    if path is None:
        return Sweep(trials=[Trial(name=SINGLE_RUN, key=SINGLE_RUN, values={})])
    if path.name == EACH_FILE:
        return Sweep(trials=_trials(Design(grid=json.loads(path.read_bytes()), space={})))
    file = read_yaml(path)
    design = (
        WandbFile(read_yaml(path, scalar=as_wandb_reads))
        if is_wandb_sweep(file.data)
        else SweepFile(file)
    ).design()
    return Sweep(
        trials=_trials(design),
        metric=design.metric,
        goal=design.goal,
        uses_best=design.uses_best,
        metrics=design.metrics,
        adaptive=design.space if design.is_adaptive else {},
        seed=design.seed,
        early_stop=design.early_stop,
        passing=design.passing,
        notes=design.notes,
    )


def _points(design: Design) -> list[dict[str, Any]]:
    # One generator a name: more samples, or another name, leave the earlier draws as they are.
    # Only random() is promised to give the same numbers on every Python.
    generators = {name: random.Random(f"{design.seed} {name}") for name in design.space}
    drawn = (
        {name: each.at(generators[name].random()) for name, each in design.space.items()}
        for _ in range(design.samples)
    )
    points = (
        dict(zip(design.grid, point, strict=True)) | sample
        for sample in drawn
        for point in itertools.product(*design.grid.values())
    )
    return list(itertools.islice(points, design.at_most))


def _searched(dimension: Dimension) -> dict[str, Any]:
    return {name: value for name, value in vars(dimension).items() if name != "is_float"}


def _trials(design: Design) -> list[Trial]:
    points = _points(design)
    search = design.is_adaptive and json.dumps(
        [
            design.seed,
            design.grid,
            {n: [type(d).__name__, _searched(d)] for n, d in design.space.items()},
        ],
        sort_keys=True,
    )
    width = max(3, len(str(len(points))))
    repeats: Counter[str] = Counter()
    trials = []
    for number, values in enumerate(points, 1):
        text = search or json.dumps(typed(values), sort_keys=True)
        repeats[text] += 1
        key = hashlib.sha256(f"{text} {repeats[text]}".encode()).hexdigest()[:16]
        trials.append(Trial(name=f"trial-{number:0{width}}", key=key, values=values))
    return trials
