"""Takes a spec to a started job, the same way for the farm and for this machine."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from cuda_farm.core.console import size_text
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.resume import is_running_here
from cuda_farm.jobs.job import Job
from cuda_farm.jobs.planning.outputs import prepare_outputs
from cuda_farm.jobs.planning.pipeline.asked import ResolveName
from cuda_farm.jobs.planning.pipeline.plan import PipelinePlan, PipelineSite
from cuda_farm.jobs.planning.plan import Plan
from cuda_farm.jobs.planning.run_or_pipeline import as_typed, plan_job
from cuda_farm.jobs.planning.uploads.code_folder import ASK_ABOVE_BYTES, CodeFolder, Upload
from cuda_farm.jobs.planning.uploads.named_routes import Route, unasked_bytes
from cuda_farm.spec.run_spec import RunSpec

# Asks a question, and raises unless the answer is yes.
Confirm = Callable[[str], None]
# True, or a function that is given the question and returns the answer.
Yes = bool | Callable[[str], bool]


class Destination(PipelineSite, Protocol):
    """The farm, or this machine."""

    def start(self, plan: Plan, *, emit: Emit, confirm: Confirm) -> Job: ...

    def finish(self, plan: PipelinePlan, *, emit: Emit) -> Job:
        """For a pipeline whose steps are all reused. The job has ended when this returns."""

    def check(self, plan: Plan) -> None:
        """Refuses what `start` would, for a dry run."""

    def is_under_way(self, job_id: str) -> bool:
        """Of a job of the farm. False also where that isn't known."""

    def job(self, reference: str | None) -> Job:
        """By an ID, its start or an output folder. None means the newest."""

    def jobs(self) -> list[Job]:
        """The newest first."""


def start_job(
    spec: RunSpec,
    destination: Destination,
    *,
    emit: Emit,
    confirm: Confirm,
    upload: Upload | None = None,
    advice_on_success: str = "",
    resolve: ResolveName = as_typed,
) -> Job:
    """A build chooses its own `upload`, and has something to say when it succeeds."""
    with ExitStack() as locks:
        # Each folder is held from when it is read until its receipt names the new job.
        resumed = user_path(spec.resume).resolve() if _is_folder(spec.resume) else None
        if resumed:
            locks.enter_context(receipts.holding(resumed))
        agrees = partial(_agrees, confirm)
        plan = plan_job(spec, destination, emit, upload=upload, agrees=agrees, resolve=resolve)
        # Jobs of other bundles may share a folder, as when each renders some of the frames.
        if plan.output and plan.bundle.uses_runtime:
            if plan.output.resolve() != resumed:
                locks.enter_context(receipts.holding(plan.output))
            refuse_folder_in_use(plan.output, destination)
        confirm_sizes(plan, confirm)
        prepare_outputs(plan.bundle, plan.values, continuing=plan.continues_in)
        if isinstance(plan, PipelinePlan):
            if not plan.parts:
                return destination.finish(plan, emit=emit)
            for line in plan.step_lines():
                emit(Notice(line))
        plan = replace(plan, advice_on_success=advice_on_success)
        return destination.start(plan, emit=emit, confirm=confirm)


def _is_folder(typed: str) -> bool:
    return bool(typed) and user_path(typed).is_dir()


def refuse_folder_in_use(folder: Path, destination: Destination) -> None:
    owner = receipts.details(folder).get("job_id", "") if folder.exists() else ""
    if is_running_here(owner) or (owner.startswith("job-") and destination.is_under_way(owner)):
        raise FarmError(
            f"{folder} is the output folder of {owner}, which is under way. Wait for it, cancel "
            "it, or choose another folder with --output."
        )


def _agrees(confirm: Confirm, question: str) -> bool:
    """For a question whose "no" doesn't stop the job."""
    try:
        confirm(question)
    except FarmError:
        return False
    return True


def confirm_sizes(plan: Plan, confirm: Confirm) -> None:
    """Steps that send the same files get one question."""
    once = cache(confirm)
    for part in plan.parts:
        if part.upload:
            confirm_size(part.upload.code, once, part.inputs.routes)


def confirm_size(code: CodeFolder, confirm: Confirm, routes: Sequence[Route] = ()) -> None:
    named = unasked_bytes(routes, code)
    if code.size + sum(named.values()) > ASK_ABOVE_BYTES:
        most, largest = code.largest(), max(named, key=named.__getitem__, default=None)
        if largest and sum(named.values()) > code.size:
            most = f"{largest} ({size_text(named[largest])})"
        confirm(f"Most of it is {most}. --exclude can leave that out. Go on?")


def confirmation(yes: Yes) -> Confirm:
    def confirm(question: str) -> None:
        if callable(yes) and not yes(question):
            raise FarmError("Nothing was submitted. To go on without being asked, pass --yes.")
        if not yes:
            raise FarmError(f"Nothing was submitted. {question} To go on, pass yes=True.")

    return confirm
