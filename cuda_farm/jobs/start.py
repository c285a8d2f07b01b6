"""Takes a request to a started job, the same way for the farm and for this machine."""

from collections.abc import Callable
from typing import Protocol

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.events import Emit
from cuda_farm.jobs.job import Job
from cuda_farm.jobs.planning.code_folder import ASK_ABOVE_BYTES, CodeFolder
from cuda_farm.jobs.planning.outputs import prepare_outputs
from cuda_farm.jobs.planning.plan import Plan, Site, make_plan
from cuda_farm.jobs.request import Request

# Asks a question, and raises unless the answer is yes.
Confirm = Callable[[str], None]
# True, or a function that is given the question and returns the answer.
Yes = bool | Callable[[str], bool]


class Destination(Site, Protocol):
    """The farm, or this machine."""

    def start(self, plan: Plan, *, emit: Emit, confirm: Confirm) -> Job: ...

    def job(self, reference: str | None) -> Job:
        """By an ID, its start or an output folder. None means the newest."""

    def jobs(self) -> list[Job]:
        """The newest first."""


def start_job(request: Request, destination: Destination, *, emit: Emit, confirm: Confirm) -> Job:
    plan = make_plan(request, destination, emit)
    if plan.upload:
        confirm_size(plan.upload.code, confirm)
    prepare_outputs(plan.bundle, plan.values, continuing=plan.continues_in)
    return destination.start(plan, emit=emit, confirm=confirm)


def confirm_size(code: CodeFolder, confirm: Confirm) -> None:
    if code.size > ASK_ABOVE_BYTES:
        confirm(f"Most of it is {code.largest()}. --exclude can leave that out. Go on?")


def confirmation(yes: Yes) -> Confirm:
    def confirm(question: str) -> None:
        if callable(yes) and not yes(question):
            raise FarmError("Nothing was submitted. To go on without being asked, pass --yes.")
        if not yes:
            raise FarmError(f"Nothing was submitted. {question} To go on, pass yes=True.")

    return confirm
