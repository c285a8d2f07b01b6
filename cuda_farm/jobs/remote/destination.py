"""The farm, as a place to run jobs."""

import tempfile
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from deadline.client.job_bundle.loader import validate_directory_symlink_containment
from openjd import model as openjd

from cuda_farm.config.names import OWN_QUEUE
from cuda_farm.config.user_folder import writable_folder
from cuda_farm.core.contents import Contents
from cuda_farm.core.data_listing import list_data
from cuda_farm.core.errors import FarmError, ServiceError
from cuda_farm.core.shell import user_path
from cuda_farm.farm.account import AWS_ERRORS
from cuda_farm.farm.fleets import Fleet
from cuda_farm.farm.prices import FleetPrice, fleet_prices
from cuda_farm.farm.queue import Queue, Record, find_job, has_ended, queues_of
from cuda_farm.farm.target import Target
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history import resume
from cuda_farm.jobs.history.delivery import from_store
from cuda_farm.jobs.history.farm_runs import (
    find_stored_run,
    home_of,
    remember_name,
    remembered_output,
)
from cuda_farm.jobs.history.references import LOCAL_PREFIX, job_named
from cuda_farm.jobs.job import Job
from cuda_farm.jobs.planning import preflight
from cuda_farm.jobs.planning.bundle import Bundle, written_in
from cuda_farm.jobs.planning.named_data import EarlierOutput
from cuda_farm.jobs.planning.packages import PACKAGES
from cuda_farm.jobs.planning.parameters import Definition
from cuda_farm.jobs.planning.pipeline.plan import PipelinePlan
from cuda_farm.jobs.planning.pipeline.steps import StepPlan
from cuda_farm.jobs.planning.placement import NoFleetFits, Placement, place_steps
from cuda_farm.jobs.planning.plan import Plan
from cuda_farm.jobs.planning.slurm.directives import host_amounts
from cuda_farm.jobs.remote.earlier_output import find_earlier_output
from cuda_farm.jobs.remote.fleet_choice import (
    Placements,
    check_nodes,
    how_to_add_fleet,
    memory_warnings,
    on_one_fleet,
    own_machines_first,
    where_steps_run,
)
from cuda_farm.jobs.remote.forgotten_job import ForgottenJob
from cuda_farm.jobs.remote.job import RemoteJob
from cuda_farm.jobs.remote.submit import submit
from cuda_farm.jobs.start import Confirm
from cuda_farm.report.steps.closing import close_pipeline
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.work import IMAGE
from cuda_farm.store.finished_steps import FinishedSteps


class OnFarm:
    is_local = False

    def __init__(self, target: Target) -> None:
        self._target = target
        self._digests: dict[str, str] = {}  # of each image, when a job was last placed

    @cached_property
    def _queues(self) -> dict[str, Queue]:
        return {queue.name: queue for queue in queues_of(self._target.deployment)}

    def _queue_for(self, bundle: Bundle, placements: Placements | None = None) -> Queue:
        if bundle.builds_packages:
            if not bundle.is_trusted:
                raise FarmError(
                    f"{bundle.folder} asks for the build queue, which publishes packages to every "
                    "job. If you trust it, move it into job_bundles/ of your project."
                )
            return self._queues["build"]
        is_own = any(fleet.is_own for each in (placements or {}).values() for fleet in each.fleets)
        return self._queues[OWN_QUEUE if is_own and OWN_QUEUE in self._queues else "cuda"]

    def _queue_of(self, reference: str) -> Queue:
        """That of an earlier job, which may have run on the other kind of machine."""
        if OWN_QUEUE in self._queues:
            with suppress(FarmError):
                both = [self._queues["cuda"], self._queues[OWN_QUEUE]]
                return find_job(both, job_named(reference) or reference)[0]
        return self._queues["cuda"]

    def added_parameters(self, bundle: Bundle) -> list[Definition]:
        return self._queue_for(bundle).parameters()

    def earlier_run(self, reference: str) -> resume.EarlierRun:
        return resume.find_earlier_run(reference, lambda: [*self._queues.values()], is_local=False)

    def earlier_output(self, source: str) -> EarlierOutput:
        return find_earlier_output(self._queue_of(source.partition(":")[0]), source)

    def _fleets_for(self, bundle: Bundle) -> tuple[list[Fleet], list[Fleet]]:
        """The cloud's, and those of the user's own machines."""
        has_own = not bundle.builds_packages and OWN_QUEUE in self._queues
        return self._queue_for(bundle).fleets(), self._queues[OWN_QUEUE].fleets() if has_own else []

    def place(
        self, bundle: Bundle, job: openjd.Job, spec: RunSpec, emit: Emit
    ) -> dict[str, Placement]:
        cloud, own = self._fleets_for(bundle)
        memory, nodes = spec.gpu_memory_gib, spec.nodes

        def place(fleets: list[Fleet], like: Fleet | None) -> Placements:
            nonlocal memory
            gpus, memory = spec.gpus, spec.gpu_memory_gib
            if like:
                gpus, memory = like.gpus, like.gpu_memory_gib or None
            elif bundle.uses_runtime:
                gpus, memory = preflight.gpu_request(spec, fleets, gpus=gpus, gpu_memory_gib=memory)
            return place_steps(
                job, fleets, gpus=gpus, gpu_memory_gib=memory, also=host_amounts(spec)
            )

        try:
            if spec.fleet:
                placements = on_one_fleet(spec.fleet, self._target.deployment, own + cloud, place)
            else:
                placements, why = own_machines_first(own, [] if nodes > 1 and own else cloud, place)
                if why:
                    emit(Notice(why))
        except NoFleetFits as error:
            why = preflight.why_more_was_asked(spec, own + cloud) if bundle.uses_runtime else ""
            advice = how_to_add_fleet(self._target, error)
            advice = "Ask for less, or choose another fleet." if spec.fleet or nodes > 1 else advice
            advice += " --fleet '' leaves the choice open." if spec.fleet and spec.resume else ""
            raise FarmError(f"{why}{error}\nNothing was submitted. {advice}") from None
        queue = self._queue_for(bundle, placements)
        if nodes > 1:
            check_nodes(nodes, placements)
        if bundle.uses_runtime:
            preflight.check_access(spec, queue)
            self._digests[spec.image] = preflight.check_image(spec, queue, emit)
        for warning in memory_warnings(placements) if memory else ():
            emit(Notice(warning, is_warning=True))
        return placements

    def prices(
        self, fleets: Sequence[Fleet], *, wait_seconds: float, insist: bool, emit: Emit
    ) -> list[FleetPrice]:
        def announce() -> None:
            emit(Notice("Asking Deadline Cloud what its workers have cost..."))

        return fleet_prices(
            self._target, fleets, wait_seconds=wait_seconds, insist=insist, on_slow=announce
        )

    def check(self, plan: Plan) -> None:
        if not isinstance(plan, PipelinePlan):
            validate_directory_symlink_containment(str(plan.bundle.folder))

    def start(self, plan: Plan, *, emit: Emit, confirm: Confirm) -> Job:
        queue, target = self._queue_for(plan.bundle, plan.placements), self._target
        for line in where_steps_run(plan.placements):
            emit(Notice(line))
        for notice in plan.price_notices():
            emit(notice)
        if plan.earlier and plan.earlier.id.startswith(LOCAL_PREFIX):
            plan.copy_earlier_into(home_of(queue), emit)
        # The deadline client uploads whole folders. The usual temporary one may be RAM.
        with tempfile.TemporaryDirectory(dir=writable_folder("uploads")) as folder:
            job_id = submit(
                queue,
                written_in(Path(folder), plan.bundle),
                values=plan.values | plan.inputs.write_in(Path(folder)),
                queue_parameters=plan.added_parameters,
                placements=plan.placements,
                retries=plan.retries,
                emit=emit,
                confirm=confirm,
                # Away from the farm's own file, nothing says that they don't.
                files_expire=bool(target.config.expire_job_files_days)
                or not target.has_config_file,
            )
        emit(Notice(f"Submitted {plan.name} as {job_id}."))
        plan.remember(job_id, emit)
        if isinstance(plan, PipelinePlan):
            with suppress(ServiceError, *AWS_ERRORS):  # its first task does so too
                plan.begin(home_of(queue), job_id)
        return RemoteJob(queue, job_id, plan.name, advice_on_success=plan.advice_on_success)

    def finish(self, plan: PipelinePlan, *, emit: Emit) -> Job:
        """The service never hears of it, so it is known by its store alone."""
        home, job_id = home_of(queue := self._queues["cuda"]), f"job-{uuid.uuid4().hex}"
        plan.copy_earlier_into(home, emit)
        pipeline = from_store(lambda: plan.begin(home, job_id))
        _, lines = from_store(lambda: close_pipeline(pipeline, None))
        plan.remember(job_id, emit)
        remember_name(queue, plan.name, job_id, plan.output)
        emit(Notice(f"Every step is reused, so {plan.name} ({job_id}) needs no worker."))
        return ForgottenJob(pipeline.run, plan.output, log=lines)

    def for_steps(self, *, with_own_machines: bool) -> "OnFarm":
        return _ForSteps(self, with_own_machines=with_own_machines)

    def conda_environment(self, *, of_own_machines: bool) -> Record | None:
        is_own = of_own_machines and OWN_QUEUE in self._queues
        return self._queues[OWN_QUEUE if is_own else "cuda"].environment_with(PACKAGES)

    def finished_steps(self) -> FinishedSteps:
        return FinishedSteps.of_farm(home_of(self._queues["cuda"]))

    def versions_at(self, uri: str) -> dict[str, str]:
        listing = list_data(self._queues["cuda"].role_client("s3"), uri)
        return {name: item["ETag"] for name, item in listing.items()}

    def expect(self, step: StepPlan) -> None:
        """Nothing here takes long."""

    def environment_versions(self, step: StepPlan) -> Contents:
        return {IMAGE: digest} if (digest := self._digests.get(step.plan.spec.image)) else {}

    def is_under_way(self, job_id: str) -> bool:
        with suppress(FarmError):
            return not has_ended(find_job(list(self._queues.values()), job_id)[1])
        return False

    def job(self, reference: str | None) -> Job:
        named = job_named(reference) if reference else None
        if reference and not named and user_path(reference).is_dir():
            raise FarmError(f"{reference}: holds no job's outputs. Give the job's ID instead.")
        try:
            queue, found = find_job(list(self._queues.values()), named or reference)
        except FarmError:
            if not (
                reference and (run := find_stored_run(self._queues["cuda"], named or reference))
            ):
                raise
            folder = user_path(reference) if user_path(reference).is_dir() else None
            return ForgottenJob(run, folder or remembered_output(run.id))
        return RemoteJob(queue, found["jobId"], found["name"])

    def jobs(self) -> list[Job]:
        found = [(queue, job) for queue in self._queues.values() for job in queue.jobs()]
        found.sort(key=lambda pair: pair[1]["createdAt"], reverse=True)
        return [RemoteJob(queue, job["jobId"], job["name"]) for queue, job in found]


class _ForSteps(OnFarm):
    """Asks for the fleets once. The price is found for the whole pipeline."""

    def __init__(self, farm: OnFarm, *, with_own_machines: bool) -> None:
        super().__init__(farm._target)
        self._digests = farm._digests
        self._queues = {
            n: q for n, q in farm._queues.items() if with_own_machines or n != OWN_QUEUE
        }
        self._fleets: tuple[list[Fleet], list[Fleet]] | None = None

    def _fleets_for(self, bundle: Bundle) -> tuple[list[Fleet], list[Fleet]]:
        self._fleets = self._fleets or super()._fleets_for(bundle)
        return self._fleets

    def prices(
        self, fleets: Sequence[Fleet], *, wait_seconds: float, insist: bool, emit: Emit
    ) -> list[FleetPrice]:
        return []
