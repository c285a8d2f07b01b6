"""A request, looked up and checked: all that it takes to start the job."""

import re
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from openjd import model as openjd

from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.output_folders import (
    MAIN_PARAMETER,
    is_free_for,
    set_earlier_results_aside,
)
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning import parameters, preflight
from cuda_farm.jobs.planning import script as scripts
from cuda_farm.jobs.planning.bundle import Bundle, find_bundle, load_bundle
from cuda_farm.jobs.planning.code_folder import Upload
from cuda_farm.jobs.planning.expansion import expand
from cuda_farm.jobs.planning.gathering import HasJobFiles, gather_inputs
from cuda_farm.jobs.planning.inputs import Inputs
from cuda_farm.jobs.planning.job_file import is_job_file, with_job_file
from cuda_farm.jobs.planning.outputs import direct_outputs, main_output
from cuda_farm.jobs.planning.placement import Placement
from cuda_farm.jobs.planning.program import (
    continuing,
    find_program,
    remembered,
)
from cuda_farm.jobs.planning.shell_lines import as_a_shell_reads_it, notice_of_another_environment
from cuda_farm.jobs.planning.sweeps import checked_sweep, running_a_sweep_file
from cuda_farm.jobs.planning.values import Given, assignments, given_values
from cuda_farm.jobs.request import Request
from cuda_farm.spec.settings import Settings

SPOT_RETRIES = 20
MAX_WORKERS = 1000  # of the parameter Workers


class Site(HasJobFiles, Protocol):
    """What planning asks of the place where the job will run."""

    def added_parameters(self, bundle: Bundle) -> list[parameters.Definition]:
        """Those that the job takes here, besides its bundle's."""

    def earlier_run(self, reference: str) -> EarlierRun: ...

    def place(
        self, bundle: Bundle, job: openjd.Job, given: Given, settings: Settings | None, emit: Emit
    ) -> dict[str, Placement]:
        """Chooses the hosts of each step, and refuses a job that can't run here."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    bundle: Bundle
    values: dict[str, Any]  # of every parameter
    added_parameters: list[parameters.Definition]
    expanded: openjd.JobWithSymbolTables
    job_parameters: openjd.JobParameterValues
    placements: dict[str, Placement]
    inputs: Inputs
    continues_in: Path | None  # the resumed run's output folder, if this run takes it over
    receipt: dict[str, Any]  # what a later `--resume` inherits
    advice_on_success: str
    retries: int | None = None  # None leaves it to the bundle

    @property
    def upload(self) -> Upload | None:
        return self.inputs.upload

    @property
    def name(self) -> str:
        return str(self.expanded.job.name)

    @property
    def output(self) -> Path | None:
        return main_output(self.bundle, self.values)

    def take_over_output(self, job_id: str, emit: Emit) -> None:
        """Moves a resumed run's results aside, and notes whose folder this now is."""
        if self.continues_in and (aside := set_earlier_results_aside(self.continues_in)):
            emit(Notice(f"The earlier results are now in {aside}."))
        if self.output:
            receipts.remember(self.output, self.receipt | {"job_id": job_id})


def make_plan(request: Request, site: Site, emit: Emit) -> Plan:
    request = typed = running_a_sweep_file(request)
    request = with_job_file(request) if is_job_file(request.what) else as_a_shell_reads_it(request)
    earlier = site.earlier_run(request.resume) if request.resume else None
    request = continuing(request, earlier.settings) if earlier else request
    program = find_program(request)
    folder = find_bundle(scripts.BUNDLE if program else request.what)
    bundle = load_bundle(folder, python=sys.executable if site.is_local else None)
    added = site.added_parameters(bundle)
    definitions = parameters.definitions_of(bundle, added)
    given = given_values(
        request, bundle, definitions, program=program, earlier=earlier, is_local=site.is_local
    )
    if given.kept:
        emit(Notice(f"As before: {assignments(given.kept)}"))

    output = request.output
    if earlier and not output and MAIN_PARAMETER not in given.parameters:
        output = earlier.folder
    run_name = program.run_name if program else bundle.name
    run_name = re.sub(r"[^\w.-]+", "-", request.name).strip(".-")[:60] or run_name
    outputs = direct_outputs(bundle, given.parameters, output, run_name=run_name)
    if request.output and not outputs:
        emit(Notice(f"{bundle.name} has no output parameter, so --output isn't used."))
    values = parameters.resolve(bundle, definitions, given.parameters | outputs)

    as_given = {name: parameters.as_text(values[name]) for name in given.parameters}
    settings = Settings.of(values) if bundle.uses_runtime else None
    if settings and earlier and settings.command:
        emit(Notice(f"Resuming with: {_whole_command(settings)}"))
    inputs, trials = Inputs(upload=request.upload), 1
    if settings:
        sweep = checked_sweep(settings, is_own_program="Command" not in values, emit=emit)
        values |= _workers_needed(settings, trials := len(sweep.trials), emit)
        preflight.run_own_checks(bundle, values)
        inputs = gather_inputs(request, program, given, values, definitions, site=site, emit=emit)
    uses_this_python = site.is_local and not (values.get("Requirements") or values.get("Image"))
    if uses_this_python and (notice := notice_of_another_environment(typed)):
        emit(Notice(notice, is_warning=True))
    expanded, job_parameters = expand(bundle.template, values)
    placements = site.place(bundle, expanded.job, given, settings, emit)
    if trials > 1 and "Workers" in values and "Workers" not in given.parameters:
        values |= _all_own_workers(placements, trials, emit)
        expanded, job_parameters = expand(bundle.template, values)
    if request.upload:
        emit(Notice(request.upload.code.describe()))
    retries = request.retries
    if retries is None and earlier:
        retries = earlier.settings.get("retries")
    return Plan(
        bundle=bundle,
        values=values,
        added_parameters=added,
        expanded=expanded,
        job_parameters=job_parameters,
        placements=placements,
        inputs=replace(inputs, has_runtime=bundle.takes_runtime and not values["Runtime"]),
        continues_in=_folder_to_continue_in(earlier, values),
        receipt={
            "bundle": bundle.name,
            "parameters": as_given,
            "request": remembered(request, program),
            "gpus": given.gpus,
            "gpu_memory_gib": given.gpu_memory_gib,
            "retries": retries,
        },
        retries=_default_retries(bundle, placements) if retries is None else retries,
        advice_on_success=request.advice_on_success,
    )


def _whole_command(settings: Settings) -> str:
    line = f"{assignments(settings.variables)} {shlex.join(settings.command)}".strip()
    if settings.on_resume:
        line += f" (and, from a checkpoint: {shlex.join(settings.on_resume)})"
    return line


def _default_retries(bundle: Bundle, placements: dict[str, Placement]) -> int | None:
    """The runtime fails a task only for its host's sake, so more retries repeat no mistake."""
    may_be_interrupted = any(
        f.is_interruptible for each in placements.values() for f in each.fleets
    )
    has_own = "deadline:maxRetriesPerTask" in bundle.preset_names
    return SPOT_RETRIES if bundle.uses_runtime and may_be_interrupted and not has_own else None


def _workers_needed(settings: Settings, trials: int, emit: Emit) -> dict[str, int]:
    if settings.nodes > 1:
        if settings.workers not in (1, settings.nodes):
            raise FarmError("--nodes and --workers both count machines. Keep --nodes.")
        return {"Workers": settings.nodes}
    if settings.workers > 1 and not settings.sweep_file:
        raise FarmError(
            f"Workers = {settings.workers}: workers share the trials of a sweep, and there is no "
            "SweepFile. To use several GPUs in one run, set Ranks."
        )
    if settings.workers <= trials:
        return {}
    workers, only = counted(trials, "worker"), counted(trials, "trial")
    emit(Notice(f"Using {workers}, since the sweep has only {only}."))
    return {"Workers": trials}


def _all_own_workers(placements: dict[str, Placement], trials: int, emit: Emit) -> dict[str, int]:
    """They cost no more busy than idle, so a sweep takes all that fit its most demanding step."""
    rooms = (
        sum(fleet.record["maxWorkerCount"] for fleet in each.fleets if fleet.is_own)
        for each in placements.values()
    )
    if (workers := min(trials, MAX_WORKERS, min(rooms, default=0))) < 2:
        return {}
    emit(Notice(f"The sweep is spread over {workers} workers. --workers sets another number."))
    return {"Workers": workers}


def _folder_to_continue_in(earlier: EarlierRun | None, values: dict[str, Any]) -> Path | None:
    if not (earlier and values.get(MAIN_PARAMETER)):
        return None
    folder = Path(values[MAIN_PARAMETER])
    if earlier.folder:
        return folder if folder.resolve() == earlier.folder else None
    return folder if is_free_for(folder, job_id=earlier.reference) else None
