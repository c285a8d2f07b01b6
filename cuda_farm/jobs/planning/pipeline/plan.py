"""A pipeline, looked up and checked: all that it takes to start it as one job."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from cuda_farm.config.user_folder import writable_folder
from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import FORMAT, OUTCOME_STEP
from cuda_farm.core.records import Origin, ReusedStep, TaskRecord
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history.delivery import from_store
from cuda_farm.jobs.history.output_folders import MAIN_PARAMETER
from cuda_farm.jobs.planning import parameters
from cuda_farm.jobs.planning.asked import Asked
from cuda_farm.jobs.planning.bundle import RUNTIME_PARAMETER, generated_bundle
from cuda_farm.jobs.planning.inputs import Inputs
from cuda_farm.jobs.planning.outputs import as_folder_name, direct_outputs
from cuda_farm.jobs.planning.packages import PACKAGES
from cuda_farm.jobs.planning.pipeline.asked import AskedPipeline
from cuda_farm.jobs.planning.pipeline.reuse import HasFinishedSteps, reusable_steps
from cuda_farm.jobs.planning.pipeline.steps import StepPlan, plan_steps, top_of
from cuda_farm.jobs.planning.pipeline.template import (
    data_parameters,
    inputs_parameter,
    pipeline_template,
)
from cuda_farm.jobs.planning.placement import fleets_of
from cuda_farm.jobs.planning.plan import RUNTIME_RETRIES, Plan, Site, landmarks_of
from cuda_farm.jobs.planning.price import CAP, RATE, Price, find_price
from cuda_farm.jobs.planning.shared_lookups import remembering
from cuda_farm.spec import step_parameters
from cuda_farm.spec.run_spec import MADE_FROM
from cuda_farm.spec.stored import PIPELINE, stored_spec
from cuda_farm.store import finished_steps
from cuda_farm.store.finished_steps import FinishedSteps, Start
from cuda_farm.store.objects import for_each
from cuda_farm.store.pipeline import Pipeline
from cuda_farm.store.run import job_of
from cuda_farm.store.store import Store

_NO_CPU_FLEET = (
    "The step {} needs no GPU, and the farm has no CPU fleet, so it pays for one. Add "
    "`cpu: {{gpus: []}}` to `fleets:` in farm.yaml."
)


class PipelineSite(Site, HasFinishedSteps, Protocol):
    def for_steps(self, *, with_own_machines: bool) -> Site:
        """The same place, which is asked nothing twice, and for no price."""

    def conda_environment(self, *, of_own_machines: bool) -> dict[str, Any] | None:
        """The queue's environment that installs CondaPackages."""


@dataclass(frozen=True, kw_only=True)
class PipelineInputs(Inputs):
    record: TaskRecord
    steps: Sequence[tuple[StepPlan, Mapping[str, str]]]  # those that run, and their last parameters

    def write_in(self, folder: Path) -> dict[str, str]:
        (file := folder / "pipeline.json").write_text(json.dumps(self.record))
        values = super().write_in(folder) | {step_parameters.PIPELINE: str(file)}
        for number, (step, more) in enumerate(self.steps, 1):
            step.write_in(own := folder / "steps" / step.name, more)
            values[inputs_parameter(number)] = str(own)
        return values


@dataclass(frozen=True, kw_only=True)
class PipelinePlan(Plan):
    steps: Mapping[str, StepPlan]
    reused: Mapping[str, Start] = field(repr=False)
    finished: FinishedSteps = field(repr=False)
    record: TaskRecord = field(repr=False)

    @property
    def parts(self) -> list[Plan]:
        return [step.plan for name, step in self.steps.items() if name not in self.reused]

    @property
    def workers(self) -> int:
        return max((plan.workers for plan in self.parts), default=0)

    def copy_earlier_into(self, home: Store, emit: Emit) -> None:
        super().copy_earlier_into(home, emit)
        for start in self.reused.values():
            from_store(partial(start.copied_into, home))

    def begin(self, home: Store, job_id: str) -> Pipeline:
        pipeline = Pipeline.begin(home, job_id, self.record)
        pipeline.run.write_spec(dict(self.stored))
        # So that they are still found once the job that ran them is removed.
        for_each(
            lambda n: self.finished.add(home, pipeline.id_of(n), self.reused[n]), [*self.reused]
        )
        return pipeline

    def reused_from(self, name: str) -> str | None:
        return job_of(self.reused[name].done[0].holder.id) if name in self.reused else None

    def step_lines(self) -> Iterator[str]:
        for name, step in self.steps.items():
            trials = f" {counted(count, 'trial')}" if (count := len(step.sweep.trials)) > 1 else ""
            after = " and ".join(each for each in step.needs if each not in self.reused)
            if job := self.reused_from(name):
                yield f"Step {name}: reused from {job}."
            else:
                yield f"Step {name}: runs{trials}{f' after {after}' if after else ''}."
        running = [step for name, step in self.steps.items() if name not in self.reused]
        if not self.record["force"] and any(set(s.needs) - self.reused.keys() for s in running):
            yield "A later step may still be reused, if those before it write what they did before."
            if all(step.reads_whole_project for step in running):
                yield "Any edit runs them all again, unless a step lists its files as `deps`."


def plan_pipeline(
    asked: AskedPipeline,
    site: PipelineSite,
    emit: Emit,
    *,
    agrees: Callable[[str], bool],
    is_dry_run: bool,
) -> PipelinePlan:
    earlier, name = asked.earlier, asked.top.job_name or asked.file.yaml.path.stem
    output = _output_folder(asked, name, is_local=site.is_local, reserve=not is_dry_run)
    with remembering():
        steps = _steps_in_one_queue(asked, site, output, cache(agrees), is_dry_run, emit)
    top = top_of(steps)
    described = [step.described(top) for step in steps.values()]
    before = from_store(earlier.run.plan) if earlier and earlier.run else None
    resumes = [earlier.id, *(before["resumes"] if before else ())] if earlier else []
    force = asked.force or bool(before and before["force"])
    reused = from_store(
        lambda: reusable_steps(
            steps, described, site, earlier=earlier, resumes=resumes, force=force
        )
    )
    for each in (each for each in described if each["name"] in reused):
        ids = [run.id for run in reused[each["name"]].runs]
        each["reuses"] = ReusedStep(runs=ids, sweep=steps[each["name"]].sweep.planned())
    record = TaskRecord(
        format=FORMAT,
        run="",
        job_id=None,
        job_name=name,
        origin=_origin(list(steps.values())),
        steps=described,
        resumes=resumes,
        max_hours=asked.top.max_hours,
        force=force,
    )
    running = [step for step in steps.values() if step.name not in reused]
    for step in (step for step in running if step.pays_for_an_idle_gpu):
        emit(Notice(_NO_CPU_FLEET.format(step.name), is_warning=True))
    placements = {step.name: step.placement for step in running if step.placement}
    if placements:  # there it finds a worker that is warm, and that can install the job's packages
        placements[OUTCOME_STEP] = placements[running[-1].name]
    price = _price(asked, running, placements, site, is_dry_run=is_dry_run, emit=emit)

    # The queue installs CondaPackages for every step, and CUDA builds don't solve without a GPU.
    packages = {step.parameters[PACKAGES] for step in running}
    conda = None
    if len(packages) > 1:
        conda = site.conda_environment(of_own_machines=running[0].is_on_own_machines)
    document = pipeline_template(running, asked.bundle, conda=conda)
    bundle = generated_bundle(PIPELINE, document, python=sys.executable if site.is_local else None)
    added = {each["name"] for each in asked.added}
    values = {each["name"]: each.get("default", "") for each in bundle.parameters}
    values |= {n: v for step in running[:1] for n, v in step.plan.values.items() if n in added}
    values |= {"JobName": name, MAIN_PARAMETER: str(output), RUNTIME_PARAMETER: ""}
    values |= {"Resume": "".join(resumes[:1]), PACKAGES: "" if conda else "".join([*packages][:1])}
    expanded, job_parameters = parameters.expand(bundle.template, values)
    typed = asked.typed.updated(
        what=str(asked.file.yaml.path.resolve()), folder=asked.file.spec.folder
    )
    landmarks = landmarks_of(p.relative_to(top) for s in steps.values() for p in _files_of(s))
    return PipelinePlan(
        spec=asked.top,
        bundle=bundle,
        values=values,
        added_parameters=asked.added,
        expanded=expanded,
        job_parameters=job_parameters,
        placements=placements,
        price=price,
        sweep=None,
        inputs=PipelineInputs(
            data={parameter: path for path, parameter in data_parameters(running).items()},
            has_runtime=True,
            record=record,
            steps=[(step, _last_parameters(step, price)) for step in running],
        ),
        earlier=earlier,
        stored=stored_spec(typed, bundle=PIPELINE, project=top, landmarks=landmarks),
        project=top,
        retries=RUNTIME_RETRIES if asked.top.retries is None else asked.top.retries,
        typed_secrets=_secrets_of(running),
        steps=steps,
        reused=reused,
        finished=site.finished_steps(),
        record=record,
    )


def _output_folder(asked: AskedPipeline, name: str, *, is_local: bool, reserve: bool) -> Path:
    folder = asked.top.output or asked.top.output_dir
    if asked.earlier and is_local and not folder:
        folder = asked.earlier.folder
    run_name = as_folder_name(name)
    outputs = direct_outputs(asked.bundle, {}, folder, run_name=run_name, reserve=reserve)
    return Path(outputs[MAIN_PARAMETER]).absolute()


def _steps_in_one_queue(
    asked: AskedPipeline,
    site: PipelineSite,
    output: Path,
    agrees: Callable[[str], bool],
    is_dry_run: bool,
    emit: Emit,
) -> dict[str, StepPlan]:
    """Own machines have a queue of their own, and a job is in one queue."""
    plan = partial(
        plan_steps, asked, output=output, agrees=agrees, is_dry_run=is_dry_run, emit=emit
    )
    steps = {}
    for step in plan(site.for_steps(with_own_machines=True)):
        steps[step.name] = step
        if not (asked.force or step.needs):
            site.expect(step)
    in_cloud = [name for name, step in steps.items() if not step.is_on_own_machines]
    if 0 < len(in_cloud) < len(steps):
        emit(Notice(f"The step {in_cloud[0]} runs in the cloud, so the whole job does."))
        steps = {step.name: step for step in plan(site.for_steps(with_own_machines=False))}
    return steps


def _price(
    asked: AskedPipeline,
    running: Sequence[StepPlan],
    placements: Mapping[str, Any],
    site: PipelineSite,
    *,
    is_dry_run: bool,
    emit: Emit,
) -> Price:
    if not running:
        return Price(is_local=site.is_local)
    whole = Asked(
        spec=asked.top,
        program=None,
        bundle=asked.bundle,
        added_parameters=asked.added,
        definitions=asked.definitions,
        earlier=None,
        job_file=None,
        typed_secrets={},
    )
    values = {CAP: asked.top.max_cost, RATE: asked.top.usd_per_hour}
    return find_price(whole, values, placements, site, is_dry_run=is_dry_run, emit=emit)


def _last_parameters(step: StepPlan, price: Price) -> dict[str, str]:
    """The cap is the whole job's. Each step counts towards it at the price of its own fleets."""
    ids = {fleet.id for fleet in fleets_of(step.plan.placements)}
    own = replace(price, fleets=[each for each in price.fleets if each.fleet.id in ids])
    rate = step.plan.spec.usd_per_hour or own.usd_per_hour or price.usd_per_hour
    more = {CAP: str(price.max_cost or 0), RATE: str(rate or 0)}
    if price.is_local:
        more[step_parameters.INDEX] = str(writable_folder(finished_steps.FOLDER))
    return more


def _origin(steps: Sequence[StepPlan]) -> Origin:
    commit, _, dirty = steps[0].plan.spec.commit.partition("-")
    diffs = (json.loads(step.parameters[MADE_FROM]).get("diff", "") for step in steps)
    origin = Origin(commit=commit, dirty=bool(dirty)) if commit else Origin()
    return origin | (Origin(diff=diff) if (diff := max(diffs, key=len)) else Origin())


def _files_of(step: StepPlan) -> Iterator[Path]:
    return (step.upload.code.root / path for path in step.upload.code.sizes)


def _secrets_of(steps: Sequence[StepPlan]) -> dict[str, str]:
    secrets: dict[str, str] = {}
    for name, value in (item for step in steps for item in step.plan.typed_secrets.items()):
        if secrets.setdefault(name, value) != value:
            raise FarmError(f"Two steps have different secrets as {name}. Rename one of them.")
    return secrets
