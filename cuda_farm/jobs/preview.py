"""What a job would be, for `run --dry-run`."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from openjd.model import StepParameterSpaceIterator

from cuda_farm.core.console import counted, size_text
from cuda_farm.core.secrets.secret_values import HIDDEN, looks_like_secret, masked
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.outputs import check_outputs
from cuda_farm.jobs.planning.packages import PACKAGES
from cuda_farm.jobs.planning.pipeline.asked import ResolveName
from cuda_farm.jobs.planning.pipeline.plan import PipelinePlan
from cuda_farm.jobs.planning.placement import fleets_of
from cuda_farm.jobs.planning.plan import Plan
from cuda_farm.jobs.planning.price import Price
from cuda_farm.jobs.planning.run_or_pipeline import as_typed, plan_job
from cuda_farm.jobs.planning.sent_files import SentFile, sent_files
from cuda_farm.jobs.remote.fleet_choice import where_steps_run
from cuda_farm.jobs.start import Destination, confirm_sizes, refuse_folder_in_use
from cuda_farm.report.origin import shown_variable
from cuda_farm.spec.kinds import assignments
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.stored import PIPELINE

FORMAT = 1
LARGEST_SHOWN = 5
_OF_A_STEP = ("trials", "command", "variables", "data", "environment")


@dataclass(frozen=True, kw_only=True)
class Environment:
    """What the program runs in."""

    is_own_python: bool  # the one that the command would find on this machine
    image: str | None
    files: Sequence[str]  # that list packages
    extras: Sequence[str]
    conda_packages: str | None

    def describe(self) -> str:
        extras = f" with the extras {', '.join(self.extras)}" if self.extras else ""
        parts = (
            self.image and f"the image {self.image}",
            "your own Python" if self.is_own_python else None,
            self.conda_packages and f"the conda packages {self.conda_packages}",
            f"the packages of {' and '.join(self.files)}{extras}" if self.files else None,
        )
        return ", and ".join(filter(None, parts)) or "the worker as it is"


@dataclass(frozen=True, kw_only=True)
class Preview:
    """What `run` would send and start. It holds no secret."""

    name: str
    bundle: str
    is_local: bool
    command: Sequence[str]
    variables: Mapping[str, str]
    secrets: Mapping[str, str]  # each one's name in Secrets Manager
    parameters: Mapping[str, str]  # those of the bundle's own that were given
    environment: Environment
    data: str | None
    resumes: str | None
    output: Path | None
    trials: int | None  # None for a bundle that runs none
    workers: int | None
    steps: Sequence[Mapping[str, Any]]
    fleets: Sequence[Mapping[str, Any]]
    price: Price = field(repr=False)
    files: Sequence[SentFile] = field(repr=False)
    left_out: Sequence[str] = field(repr=False)
    credentials: Sequence[str]  # which stay behind too
    questions: Sequence[str]  # what a real run would ask. The rest assumes yes.

    @property
    def size(self) -> int:
        """Of the files, in bytes."""
        return sum(file.size for file in self.files)

    @property
    def usd_per_hour(self) -> float | None:
        """Of one worker. None if it is unknown."""
        return self.price.usd_per_hour

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "dry_run": True,
            **vars(self),
            "environment": asdict(self.environment),
            "output": self.output and str(self.output),
            "price": {
                "usd_per_hour": self.usd_per_hour,
                "source": self.price.source,
                "max_cost": self.price.max_cost,
                "worker_hours": self.price.worker_hours,
            },
            "size": self.size,
            "files": [file._asdict() for file in self.files],
        }

    def lines(self) -> Iterator[str]:
        """All but the fleets and the price."""
        total = f"{counted(len(self.files), 'file')}, {size_text(self.size)}"
        yield f"Would {'copy' if self.is_local else 'upload'}: {total}.{self._largest()}"
        if self.bundle == PIPELINE:  # its steps have lines of their own
            yield from filter(None, [self.resumes and f"Resumes: {self.resumes}"])
            yield f"Outputs: {self.output}"
            return
        yield f"Command: {shlex.join(self.command)}" if self.command else f"Bundle: {self.bundle}"
        details = {
            "Parameters": assignments(self.parameters),
            "Variables": assignments(self.variables),
            "From Secrets Manager": ", ".join(self.secrets),
            "Data": self.data,
            "Resumes": self.resumes,
            "Environment": self.environment.describe(),
            "Outputs": self.output,
        }
        yield from (f"{label}: {text}" for label, text in details.items() if text)
        if self.trials:
            where = "this machine" if self.is_local else counted(self.workers or 1, "worker")
            yield f"Work: {counted(self.trials, 'trial')} on {where}."
        else:
            steps = (f"{step['name']} ({counted(step['tasks'], 'task')})" for step in self.steps)
            yield f"Steps: {', '.join(steps)}."

    def file_lines(self) -> Iterator[str]:
        yield from (f"{size_text(file.size):>10}  {file.path}" for file in self.files)
        yield from (f"{'stays':>10}  {path}" for path in (*self.left_out, *self.credentials))

    def _largest(self) -> str:
        totals = Counter[str]()
        for file in self.files:
            totals[file.part] += file.size
        names = (f"{top} ({size_text(size)})" for top, size in totals.most_common(LARGEST_SHOWN))
        return f" Largest: {', '.join(names)}." if len(totals) > 1 else ""


def preview_job(
    spec: RunSpec, destination: Destination, *, emit: Emit, resolve: ResolveName = as_typed
) -> Preview:
    """Refuses what `start_job` would, and asks, makes and sends nothing."""
    questions: list[str] = []

    def agrees(question: str) -> bool:
        questions.append(question)
        return True

    plan = plan_job(spec, destination, emit, agrees=agrees, resolve=resolve, is_dry_run=True)
    if plan.output and plan.bundle.uses_runtime:
        refuse_folder_in_use(plan.output, destination)
    confirm_sizes(plan, questions.append)
    check_outputs(plan.bundle, plan.values, continuing=plan.continues_in)
    for part in plan.parts[:1]:
        if part.upload and part.upload.code.history:
            part.upload.code.history.check()
    destination.check(plan)

    preview = _preview_of(plan, questions, is_local=destination.is_local)
    steps = plan.step_lines() if isinstance(plan, PipelinePlan) else ()
    for line in (*preview.lines(), *steps, *where_steps_run(plan.placements)):
        emit(Notice(line))
    for notice in plan.price_notices() if plan.parts else ():
        emit(notice)
    for question in questions:
        emit(Notice(f"A real run would ask: {question}", is_warning=True))
    return preview


def _preview_of(plan: Plan, questions: list[str], *, is_local: bool) -> Preview:
    spec, code = plan.spec, next((p.upload.code for p in plan.parts if p.upload), None)
    bare = spec.data_dir or spec.data_file or spec.data_uri or spec.data_from
    variables = {} if isinstance(plan, PipelinePlan) else spec.variables  # its steps have theirs
    named = (f"{name}={source}" for name, source in spec.named_data.items())
    return Preview(
        name=masked(plan.name),
        bundle=plan.bundle.name,
        is_local=is_local,
        # Planning has put placeholders for the secrets in these two.
        command=list(spec.command),
        variables={name: shown_variable(name, text) for name, text in variables.items()},
        secrets=dict(spec.secrets),
        parameters={
            name: HIDDEN if looks_like_secret(name, str(value)) else str(value)
            for name, value in spec.parameters.items()
        },
        environment=_environment_of(plan, is_local=is_local),
        data=", ".join(filter(None, [str(bare), *named])) or None,
        resumes=plan.earlier.id if plan.earlier else None,
        output=plan.output,
        trials=plan.trials,
        workers=plan.workers if plan.trials else None,
        steps=list(_pipeline_steps(plan) if isinstance(plan, PipelinePlan) else _steps_of(plan)),
        fleets=list(_fleets_of(plan)),
        price=plan.price,
        files=sent_files(plan.parts, is_local=is_local),
        left_out=[path.as_posix() for path in code.left_out] if code else [],
        credentials=[path.as_posix() for path in code.credentials] if code else [],
        questions=questions,
    )


def _environment_of(plan: Plan, *, is_local: bool) -> Environment:
    spec, conda = plan.spec, "" if is_local else str(plan.values.get(PACKAGES, ""))
    own = plan.bundle.folder / "scripts" / "requirements.txt"  # of a bundle's own program
    has_own = plan.trials and own.is_file() and not is_local
    return Environment(
        is_own_python=is_local and not spec.image,
        image=masked(spec.image) or None,
        files=[str(file) for file in (has_own and own, spec.requirements) if file],
        extras=list(spec.extras),
        conda_packages=masked(conda) or None,
    )


def _steps_of(plan: Plan) -> Iterator[dict[str, Any]]:
    for step in plan.expanded.job.steps:
        placement = plan.placements.get(step.name)
        yield {
            "name": str(step.name),
            "tasks": len(
                StepParameterSpaceIterator(space=step.parameterSpace, chunks_task_count_override=1)
            ),
            "fleets": [fleet.name for fleet in placement.fleets] if placement else [],
        }


def _pipeline_steps(plan: PipelinePlan) -> Iterator[dict[str, Any]]:
    for name, step in plan.steps.items():
        own, job = _preview_of(step.plan, [], is_local=plan.price.is_local), plan.reused_from(name)
        yield {
            "name": name,
            "tasks": 0 if job else step.plan.workers,
            "fleets": [fleet.name for fleet in step.placement.fleets] if step.placement else [],
            "needs": step.needs,
            "reused": bool(job),
            "reused_from": job,
            **{key: own.as_json()[key] for key in _OF_A_STEP},
        }


def _fleets_of(plan: Plan) -> Iterator[dict[str, Any]]:
    prices = {each.fleet.id: each for each in plan.price.fleets}
    for fleet in fleets_of(plan.placements):
        price = prices.get(fleet.id) or plan.price
        yield {
            "id": fleet.id,
            "name": fleet.name,
            "hardware": fleet.hardware,
            "market": fleet.market or "on-premises",
            "usd_per_hour": price.usd_per_hour,
            "source": price.source,
        }
