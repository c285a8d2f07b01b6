"""This machine, as a place to run jobs."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import psutil
from openjd import model as openjd

from cuda_farm.config.user_folder import writable_folder
from cuda_farm.core.aws import client, translating_errors
from cuda_farm.core.contents import Contents
from cuda_farm.core.data_listing import list_data
from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import write_atomically
from cuda_farm.core.layout import holds_run, task_record_file
from cuda_farm.core.shell import user_path
from cuda_farm.farm.fleets import Fleet
from cuda_farm.farm.prices import FleetPrice
from cuda_farm.farm.queue import Queue, queues_of
from cuda_farm.farm.target import Target, find_farm
from cuda_farm.jobs.ending import Ending, Phases
from cuda_farm.jobs.events import Emit, LogLines, Notice
from cuda_farm.jobs.history import resume
from cuda_farm.jobs.history.local_jobs import (
    JobFolder,
    LocalRecord,
    find_local_job,
    local_jobs,
)
from cuda_farm.jobs.history.references import LOCAL_PREFIX, job_named
from cuda_farm.jobs.job import Job
from cuda_farm.jobs.local.event_file import SOURCE, EventWriter
from cuda_farm.jobs.local.job import LocalJob
from cuda_farm.jobs.local.runner import Orders, Runner
from cuda_farm.jobs.local.stored_run import StoredRun
from cuda_farm.jobs.local.versions import LocalVersions
from cuda_farm.jobs.planning.bundle import Bundle
from cuda_farm.jobs.planning.named_data import EarlierOutput
from cuda_farm.jobs.planning.outputs import output_paths
from cuda_farm.jobs.planning.parameters import Definition
from cuda_farm.jobs.planning.pipeline.plan import PipelinePlan
from cuda_farm.jobs.planning.pipeline.steps import StepPlan
from cuda_farm.jobs.planning.placement import Placement
from cuda_farm.jobs.planning.plan import Plan
from cuda_farm.jobs.start import Confirm
from cuda_farm.report.steps.closing import close_pipeline
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.store import finished_steps
from cuda_farm.store.finished_steps import FinishedSteps
from cuda_farm.store.pipeline import Pipeline
from cuda_farm.store.run import home_in
from cuda_farm.store.store import FolderStore

_CONDA_PARAMETERS = ("CondaPackages", "CondaChannels", "CondaRefreshMinutes")


class OnThisMachine:
    """Unless `detach` is set, a job is cancelled when the process that started it ends."""

    is_local = True

    def __init__(self, *, detach: bool = True, farm: Target | None = None) -> None:
        """`farm` is asked only for a job of its that is continued here."""
        self._detach, self._farm = detach, farm or Target()
        self._versions = LocalVersions()

    def added_parameters(self, bundle: Bundle) -> list[Definition]:
        """The queue's, so that one command line works with and without --local."""
        declared = {item["name"] for item in bundle.parameters if "type" in item}
        names = [name for name in _CONDA_PARAMETERS if name not in declared]
        return [{"name": name, "type": "STRING", "default": ""} for name in names]

    def earlier_run(self, reference: str) -> resume.EarlierRun:
        def queues() -> list[Queue]:
            return queues_of(find_farm(self._farm).deployment)

        return resume.find_earlier_run(reference, queues, is_local=True)

    def earlier_output(self, source: str) -> EarlierOutput:
        raise FarmError(f"DataFrom = {source}: a local run reads only this machine. Use --data.")

    def place(
        self, bundle: Bundle, job: openjd.Job, spec: RunSpec, emit: Emit
    ) -> dict[str, Placement]:
        if spec.nodes > 1:
            raise FarmError("--nodes needs the farm's own machines. Here, use --ranks N instead.")
        if spec.gpus or spec.gpu_memory_gib or (spec.gpus == 0 and not bundle.uses_runtime):
            emit(
                Notice(
                    "A local run uses this machine as it is, whatever --gpus and --gpu-memory say."
                )
            )
        return {}

    def prices(
        self, fleets: Sequence[Fleet], *, wait_seconds: float, insist: bool, emit: Emit
    ) -> list[FleetPrice]:
        return []

    def check(self, plan: Plan) -> None:
        """A local start refuses nothing that planning hasn't."""

    def start(self, plan: Plan, *, emit: Emit, confirm: Confirm) -> Job:
        for notice in plan.price_notices() if plan.price.given else ():
            emit(notice)
        if plan.output:
            plan.copy_earlier_into(home_in(plan.output), emit)
        folder, orders = JobFolder.new(), None
        # First, so that it loads its libraries while the code is copied.
        runner = Runner(folder, plan.typed_secrets)
        try:
            parameters = plan.job_parameters | _copy_inputs(plan, folder)
            record = _begin(plan, folder, emit, pid=runner.pid)
            orders = Orders(
                expanded=plan.expanded,
                parameters=parameters,
                extensions=list(plan.bundle.document.get("extensions", [])),
                owner=None if self._detach else (os.getpid(), psutil.Process().create_time()),
            )
        finally:
            runner.send(orders)
        return LocalJob(folder, record)

    def finish(self, plan: PipelinePlan, *, emit: Emit) -> Job:
        assert plan.output
        plan.copy_earlier_into(home := home_in(plan.output), emit)
        folder, started = JobFolder.new(), time.monotonic()
        record = _begin(plan, folder, emit, pid=None)
        summary, lines = close_pipeline(Pipeline.begin(home, folder.id, plan.record), plan.output)
        EventWriter(folder.events)(LogLines(SOURCE, lines))
        phases = Phases(waiting=0, environment=0, work=time.monotonic() - started)
        folder.write_ending(replace(Ending.of_summary(summary), phases=phases))
        return LocalJob(folder, record)

    def for_steps(self, *, with_own_machines: bool) -> Self:
        return self

    def conda_environment(self, *, of_own_machines: bool) -> None:
        """A local run installs no conda packages."""

    def finished_steps(self) -> FinishedSteps:
        return FinishedSteps(FolderStore(writable_folder(finished_steps.FOLDER)))

    def versions_at(self, uri: str) -> dict[str, str]:
        with translating_errors():
            return {name: item["ETag"] for name, item in list_data(client("s3"), uri).items()}

    def expect(self, step: StepPlan) -> None:
        self._versions.of(step)

    def environment_versions(self, step: StepPlan) -> Contents:
        return self._versions.of(step).result()

    def is_under_way(self, job_id: str) -> bool:
        return False

    def job(self, reference: str | None) -> Job:
        if reference is None:
            if not (jobs := self.jobs()):
                raise FarmError("This machine has run no jobs yet.")
            return jobs[0]
        named, folder = job_named(reference) or "", Path(os.path.realpath(user_path(reference)))
        if named.startswith("job-"):
            raise FarmError(f"{named} ran on a farm, not on this machine.")
        if not folder.is_dir():
            return LocalJob(*find_local_job(reference))
        if named.startswith(LOCAL_PREFIX) and (found := local_jobs(named)):
            return LocalJob(*found[0])
        if not holds_run(folder):
            raise FarmError(f"{reference}: holds no run. Give a run's output folder, or its ID.")
        return StoredRun(folder)

    def jobs(self) -> list[Job]:
        return [LocalJob(*found) for found in local_jobs()]


def _begin(plan: Plan, folder: JobFolder, emit: Emit, *, pid: int | None) -> LocalRecord:
    """`pid` is that of the process that runs it, if it needs one."""
    record = LocalRecord(
        name=plan.name,
        bundle=plan.bundle.name,
        builds_packages=plan.bundle.builds_packages,
        output=str(plan.output) if plan.output else None,
        output_paths=list(map(str, output_paths(plan.bundle, plan.values))),
        advice_on_success=plan.advice_on_success,
        pid=pid or 0,
        started=psutil.Process(pid).create_time() if pid else time.time(),
    )
    folder.write_record(record)
    plan.remember(folder.id, emit)
    if isinstance(plan, PipelinePlan) and plan.output:
        pipeline = plan.begin(home_in(plan.output), folder.id)
        write_atomically(task_record_file(plan.output, 1), json.dumps(pipeline.plan).encode())
    return record


def _copy_inputs(plan: Plan, folder: JobFolder) -> openjd.JobParameterValues:
    """The same copy that a worker would get. It stays for as long as the job runs."""
    folder.inputs.mkdir()
    return {
        name: openjd.ParameterValue(type=plan.job_parameters[name].type, value=path)
        for name, path in plan.inputs.write_in(folder.inputs).items()
    }
