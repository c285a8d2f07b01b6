"""Plans each step of a pipeline as a run, and describes it to the job's tasks."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import TRIALS_STEP
from cuda_farm.core.records import PlannedStep
from cuda_farm.jobs.events import Emit, Event, Notice
from cuda_farm.jobs.planning.each import globs_in
from cuda_farm.jobs.planning.parameters import as_text
from cuda_farm.jobs.planning.pipeline.asked import AskedPipeline
from cuda_farm.jobs.planning.placeholders import named_in
from cuda_farm.jobs.planning.placement import Placement
from cuda_farm.jobs.planning.plan import Plan, Site, make_plan
from cuda_farm.jobs.planning.uploads.code_folder import Upload
from cuda_farm.spec import step_parameters
from cuda_farm.spec.run_spec import MORE_PARAMETERS
from cuda_farm.spec.sweep import Sweep

# Of the bundle whose parameters a step has.
_OF_THE_JOB = ("Runtime", "OutputDir", MORE_PARAMETERS)
_FILES = ("SweepFile", "Requirements")


@dataclass(frozen=True)
class StepPlan:
    name: str
    needs: list[str]
    before: list[str]  # those, and all that they need
    plan: Plan
    absent_deps: Sequence[str]
    reads_whole_project: bool  # it lists no deps

    @property
    def upload(self) -> Upload:
        assert self.plan.upload
        return self.plan.upload

    @property
    def sweep(self) -> Sweep:
        assert self.plan.sweep
        return self.plan.sweep

    @property
    def placement(self) -> Placement | None:
        return self.plan.placements.get(TRIALS_STEP)

    @property
    def is_on_own_machines(self) -> bool:
        return bool(self.placement and any(fleet.is_own for fleet in self.placement.fleets))

    @property
    def pays_for_an_idle_gpu(self) -> bool:
        fleets = self.placement.fleets if self.placement and not self.is_on_own_machines else ()
        return self.plan.spec.device == "cpu" and any(fleet.gpus for fleet in fleets)

    @cached_property
    def parameters(self) -> dict[str, str]:
        """Its paths are still this machine's."""
        values = {n: as_text(v) for n, v in self.plan.values.items() if n not in _OF_THE_JOB}
        return values | dict(self.plan.inputs.long_values)

    @property
    def data(self) -> dict[str, Path]:
        """The files and folders of this machine, by its own parameters."""
        folder = self.plan.spec.data_dir
        return {**({"DataDir": folder} if folder else {}), **self.plan.inputs.data}

    @cached_property
    def outside(self) -> dict[str, Path]:
        """The paths outside the project that it has its own copies of, by their places."""
        routes = (r for r in self.plan.inputs.routes if r.has_place and r.in_place != "always")
        named = (route.named for route in routes if route.named.outside)
        return {each.place_in(self.upload.code.root).as_posix(): each.path for each in named}

    def described(self, top: Path) -> PlannedStep:
        names = (name.partition(".") for name in sorted(named_in(self.plan.spec)))
        return PlannedStep(
            name=self.name,
            needs=self.needs,
            trials=len(self.sweep.trials),
            workers=self.plan.workers,
            root=self.upload.code.root.relative_to(top).as_posix(),
            work_dir=self.upload.work_dir.as_posix(),
            outside={place: path.as_posix() for place, path in self.outside.items()},
            reads=[
                step
                for kind, _, step in names
                if kind == "steps" and step.removesuffix(".best") in self.before
            ],
        )

    def write_in(self, folder: Path, more: Mapping[str, str]) -> None:
        """Its code, and its parameters with `more`."""
        folder.mkdir(parents=True)
        inputs = replace(self.plan.inputs, data={}, has_runtime=False)
        paths = {name: Path(path) for name, path in inputs.write_in(folder).items()}
        own = json.loads(paths.pop(MORE_PARAMETERS).read_bytes())
        for name in (name for name in _FILES if self.parameters[name] and name not in paths):
            (folder / name).mkdir()
            paths[name] = Path(shutil.copy2(self.parameters[name], folder / name))
        inside = {name: path.relative_to(folder).as_posix() for name, path in paths.items()}
        values = self.parameters | own | dict(more) | {step_parameters.PATHS: json.dumps(inside)}
        values[step_parameters.SETTLED] = json.dumps(self._settled())
        (folder / step_parameters.FILE).write_text(json.dumps(values))

    def _settled(self) -> step_parameters.Settled:
        spec, cwd = self.plan.spec, self.upload.code.root / self.upload.work_dir
        paths = dict.fromkeys(self.data.values(), "data")
        paths |= {each: "each" for each in spec.each.values() if isinstance(each, Path)}
        paths |= {spec.sweep_file: "SweepFile"} if spec.sweep_file and not spec.each else {}

        def from_cwd(path: Path) -> str:
            return Path(os.path.relpath(path, cwd)).as_posix()

        return step_parameters.Settled(
            paths={
                from_cwd(p.resolve()): key for p, key in paths.items() if p.anchor == cwd.anchor
            },
            globs={name: globs_in(typed) for name, typed in spec.each.items()},
            absent_deps=[from_cwd(spec.folder / text) for text in self.absent_deps],
        )


def plan_steps(
    asked: AskedPipeline,
    site: Site,
    *,
    output: Path,
    agrees: Callable[[str], bool],
    is_dry_run: bool,
    emit: Emit,
) -> Iterator[StepPlan]:
    """What holds for several steps is said once."""
    said: set[str] = set()

    def say_once(event: Event) -> None:
        if isinstance(event, Notice):
            # Each step's own `deps` make its count of files differ a little.
            if (gist := "Code" if event.text.startswith("Code: ") else event.text) in said:
                return
            said.add(gist)
        emit(event)

    steps: dict[str, StepPlan] = {}
    for name, before in asked.before.items():
        shared = {path for each in before for path in steps[each].outside.values()}
        with asked.at_line(name):
            own = asked.step(name, output=output, shared=shared, emit=say_once)
            plan = make_plan(own, site, say_once, agrees=agrees, is_dry_run=is_dry_run)
        needs = list(dict.fromkeys(asked.file.steps[name].needs))
        assert own.step
        steps[name] = StepPlan(
            name, needs, before, plan, own.step.absent_deps, own.step.deps is None
        )
        yield steps[name]


def top_of(steps: Mapping[str, StepPlan]) -> Path:
    """The folder that holds the project of every step."""
    with suppress(ValueError):
        return Path(os.path.commonpath([step.upload.code.root for step in steps.values()]))
    raise FarmError("The steps run on different drives. Put them in one project.")
