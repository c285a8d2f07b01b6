"""A task of a job's `run` step.

A program that fails, or a setting that can't work, is written into the task's record and the
task exits 0: only then is anything uploaded. Any other exit asks the service for a retry.
"""

import hashlib
import json
import os
import shlex
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cuda_farm.core import layout
from cuda_farm.core.console import detail, say, size_text
from cuda_farm.core.errors import FarmError, ServiceError, Unreachable
from cuda_farm.core.hidden_names import under_real_names
from cuda_farm.core.limits import Limits
from cuda_farm.core.records import TaskRecord
from cuda_farm.core.secrets.secret_values import masked
from cuda_farm.report.origin import origin_of
from cuda_farm.spec.at_home import AtHome
from cuda_farm.spec.notebooks import check_notebook_job
from cuda_farm.spec.run_spec import (
    LEFT_OUT,
    MADE_FROM,
    NAMED_PATHS,
    REQUEST_KEY,
    RunSpec,
)
from cuda_farm.spec.sweep import Sweep, Trial, read_sweep
from cuda_farm.spec.sweep_checks import check_sweep
from cuda_farm.store.retry import with_retries
from cuda_farm.store.run import Run
from cuda_farm.store.trial_writer import Superseded
from cuda_farm.worker import scratch_folders
from cuda_farm.worker.environments.data_places import JobData
from cuda_farm.worker.environments.named_places import NamedPlaces
from cuda_farm.worker.environments.preparation import (
    PreparedEnvironment,
    TaskResources,
    prepare,
)
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.execution.halt import INTERRUPTIONS, Halt, OutOfMoney, Reason
from cuda_farm.worker.execution.host_faults import HostFault
from cuda_farm.worker.execution.janitor import janitor
from cuda_farm.worker.execution.preloading import Preloader
from cuda_farm.worker.execution.time_limits import stop_before_service_limits
from cuda_farm.worker.execution.usage import Sampler
from cuda_farm.worker.nodes.follower import Follower
from cuda_farm.worker.nodes.leader import JointRun
from cuda_farm.worker.nodes.meeting import Meeting
from cuda_farm.worker.nodes.member import Member
from cuda_farm.worker.nodes.roles import take_part
from cuda_farm.worker.opening import Opening
from cuda_farm.worker.scheduling.context import Tally, TaskContext
from cuda_farm.worker.scheduling.handover import Handover
from cuda_farm.worker.scheduling.needs import SharedCards, fit
from cuda_farm.worker.scheduling.packer import Need, Packer
from cuda_farm.worker.scheduling.scheduler import Scheduler
from cuda_farm.worker.scheduling.strategy import pruner_for, source_for
from cuda_farm.worker.scheduling.trial_run import TrialRun
from cuda_farm.worker.scheduling.trial_source import ListedTrials
from cuda_farm.worker.watching.client_requests import Desk
from cuda_farm.worker.watching.idle_profile import IdleProfile
from cuda_farm.worker.watching.spending import Spending
from cuda_farm.worker.watching.stacks import StackReader
from cuda_farm.worker.watching.trial_watch import WatchSettings

TRY_AGAIN = 75
# A program may itself be what breaks each GPU that it gets.
HOST_FAULT_RETRIES = 2
# Freed with the scratch folder, so that a full disk still has room for the report.
RESERVE_BYTES = 2**18
TERMINATED = 128 + signal.SIGTERM


class Work(NamedTuple):
    spec: RunSpec
    sweep: Sweep
    trials: list[Trial]  # those that haven't finished
    run: Run
    scratch: Path


class Task:
    def __init__(self, parameters: dict[str, str], program: list[str]) -> None:
        self._parameters, self._program = parameters, program
        self._output_dir = Path(parameters["OutputDir"]).resolve()
        self._top = self._output_dir  # which has a local run's store
        self._session = Path(parameters["Session"])
        self._worker = int(parameters.get("Worker", 1))
        is_on_farm = "DEADLINE_JA_S3_BUCKET" in os.environ
        self._job_id = os.environ.get("DEADLINE_JOB_ID") if is_on_farm else None
        # A session that our own runner didn't start has no job's ID.
        of_session = f"local-{hashlib.sha256(bytes(self._session)).hexdigest()[:12]}"
        self._run_id = self._job_id or os.environ.pop(layout.RUN_VARIABLE, of_session)
        self._halt = Halt(self._session)
        self._tally = Tally(list(filter(None, parameters.get("Steps", "").split(","))))
        self._named, self._step_folders = NamedPlaces(), dict[str, Path]()
        self._withheld: dict[str, str] = {}
        self._has_stored_all = True
        self._record: TaskRecord = {
            "format": layout.FORMAT,
            "run": self._run_id,
            "job_id": self._job_id,
            "job_name": parameters.get("JobName", ""),
        }

    def run(self) -> int:
        self._refuse_another_runs_folder()
        if self._job_id:
            stop_before_service_limits(self._halt)
            self._session.mkdir(parents=True, exist_ok=True)
            owning = scratch_folders.worker_scratch(self._session)
        else:
            scratch_folders.stop_with_the_runner()
            owning = scratch_folders.local_scratch(self._top)
        with owning as scratch, under_real_names(self._output_dir):
            code = self._run_in(scratch.path, scratch.locks)
        if self._halt.reason is Reason.MAX_COST:
            os._exit(code)  # Python would wait for a download that the cap has broken into
        return code

    def _run_in(self, scratch: Path, locks: tuple[int, ...]) -> int:
        temporary = scratch_folders.temporary_folder(scratch)
        os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
        self._environments = scratch_folders.folder_for_environments()
        self._copies = scratch if self._job_id else scratch_folders.folder_for_local_copies(scratch)
        with janitor(scratch, temporary, self._environments, self._copies, locks=locks):
            try:
                (scratch / scratch_folders.TEMPORARY).symlink_to(temporary)
                (scratch / "reserve").write_bytes(bytes(RESERVE_BYTES))
                code = self._work(scratch)
            except OutOfMoney as error:
                say(str(error))
                self._record["out_of_money"], code = True, 0
            except FarmError as error:
                say(detail(str(error)))  # which the job's last line gives
                self._record["problem"], code = str(error), 0
                self._tally.report({}, is_failure=True)
            except (Unreachable, OSError) as error:
                say(f"openjd_fail: This worker can't go on: {error}")
                return TRY_AGAIN
        return self._leave_record(code)

    def _leave_record(self, code: int) -> int:
        file = layout.task_record_file(self._output_dir, self._worker)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(self._record))
        return code

    def _refuse_another_runs_folder(self) -> None:
        if self._job_id or self._parameters.get("Resume"):
            return
        if (other := Run.in_folder(self._output_dir)) and other.id != self._run_id:
            raise FarmError(f"{self._output_dir} holds another run. Resume it, or choose another.")

    def _work(self, scratch: Path) -> int:
        spec = RunSpec.from_parameters(self._parameters, self._program)
        sweep = read_sweep(spec.sweep_file)
        check_sweep(spec, sweep)
        if spec.code_dir:
            check_notebook_job(spec, sweep, spec.code_dir / spec.work_dir)
        named = json.loads(self._parameters.get(NAMED_PATHS, "[]"))
        self._named = NamedPlaces(named, is_on_farm=bool(self._job_id))
        self._data = JobData.of(spec, self._parameters)
        opening = Opening(
            spec=spec,
            sweep=sweep,
            parameters=self._parameters,
            run_id=self._run_id,
            is_on_farm=bool(self._job_id),
            output_dir=self._output_dir,
            named=self._named,
            data=self._data,
        )
        run = with_retries(lambda: self._open_run(opening), what="the start")
        assert run.stamp
        hashes = with_retries(run.work, what="the start")
        self._record |= {
            "command": "" if spec.is_own_program else masked(shlex.join(spec.command)),
            "has_details": spec.is_own_program,
            "sweep": sweep.planned(),
            "origin": origin_of(spec, json.loads(self._parameters.get(MADE_FROM, "{}")), hashes),
            "stamp": run.stamp,
        }
        with_retries(lambda: run.write_plan(self._record), what="the start")
        trials = with_retries(lambda: self._open_trials(run, sweep.trials, spec), what="the start")
        handover = None
        if self._job_id and spec.workers > spec.nodes:
            handover = Handover(run, worker=self._worker)
        if not (trials or (handover and with_retries(handover.has_offers, what="the start"))):
            self._say_all_have_finished(run)
            return 0
        work, key = Work(spec, sweep, trials, run, scratch), self._parameters.get(REQUEST_KEY, "")
        self._desk = Desk(run, scratch, worker=self._worker, key=key, is_on_farm=bool(self._job_id))
        is_follower = spec.nodes > 1 and self._worker > 1
        spending = Spending(
            self._ledger_of(run), spec, self._session, self._halt, may_stop=not is_follower
        )
        with spending.counting(), self._desk.open():
            return self._as_a_node(work) if spec.nodes > 1 else self._run_trials(work, handover)

    def _open_run(self, opening: Opening) -> Run:
        return opening.open()

    def _say_all_have_finished(self, run: Run) -> None:
        say("Nothing is left to run: every trial has finished.")

    def _ledger_of(self, run: Run) -> Run:
        """The run that counts towards MaxCost."""
        return run

    def _deadlines(self, spec: RunSpec, run: Run) -> list[float]:
        return [run.started_at() + spec.max_hours * 3600] if spec.max_hours else []

    def _run_trials(self, work: Work, handover: Handover | None) -> int:
        context, packer, need = self._set_up(work)
        is_shared = context.gpus.cards and layout.MACHINE_VARIABLE in os.environ
        shared = SharedCards(context.gpus, has_other_workers=bool(handover)) if is_shared else None
        scheduler = Scheduler(
            context,
            packer,
            need,
            source=source_for(work.trials, work.sweep, work.spec, work.run, worker=self._worker),
            begin=lambda trial: TrialRun(context, work.run, trial, output_dir=self._output_dir),
            handover=handover if context.gpus.cards else None,
            shared=shared,
        )
        code = self._see_through(scheduler, context, work.run)
        if shared and shared.problem:
            say(shared.problem)
            self._record["problem"] = shared.problem
        return code

    def _as_a_node(self, work: Work) -> int:
        spec, run = work.spec, work.run
        if spec.workers != spec.nodes or not self._job_id:
            raise FarmError(f"Nodes = {spec.nodes} needs the farm, and as many Workers.")

        def lead(members: list[Member], await_members: Callable[[], None]) -> int:
            context, packer, need = self._set_up(work)
            with self._halt.preparing():
                await_members()
            scheduler = Scheduler(
                context,
                packer,
                need,
                source=ListedTrials(work.trials, lambda _: True),
                begin=lambda t: JointRun(context, run, t, members, output_dir=self._output_dir),
            )
            return self._see_through(scheduler, context, run)

        def follow(follower: Follower) -> bool:
            context, packer, need = self._set_up(work)
            lease = packer.find_room(need)
            assert lease
            self._halt.listen()
            with context.sampler.running(), context.idle.running():
                is_over = follower.follow(context, work.trials[0], lease)
            self._record |= {"usage": _usage(context), "is_follower": True}
            return is_over

        minutes = spec.node_wait_minutes
        meeting = Meeting(run, node=self._worker, nodes=spec.nodes, minutes=minutes)
        return take_part(meeting, lead=lead, follow=follow)

    def _set_up(self, work: Work) -> tuple[TaskContext, Packer, Need]:
        spec, sweep, trials, run, scratch = work
        limits, gpus = Limits.here(), self._find_gpus(spec)
        host = _describe(limits, gpus)
        say(host if self._job_id else detail(host))
        is_shared = layout.MACHINE_VARIABLE in os.environ and spec.nodes == 1
        packer, need = fit(spec, limits, gpus, is_shared=is_shared)
        with self._halt.preparing():
            environment = self._prepare(spec, scratch, gpus, run)
        is_follower = spec.nodes > 1 and self._worker > 1  # its leader says when to stop
        if not is_follower:
            for deadline in with_retries(lambda: self._deadlines(spec, run), what="the start"):
                self._halt.after(deadline - time.time(), Reason.MAX_HOURS)
        sampler, reader = Sampler(limits, gpus), StackReader(scratch, environment.secrets)
        context = TaskContext(
            spec=spec,
            environment=environment,
            named=self._named,
            left_out=frozenset(json.loads(self._parameters.get(LEFT_OUT, "[]"))),
            withheld=self._withheld,
            is_step=self._top != self._output_dir,
            limits=limits,
            gpus=gpus,
            sampler=sampler,
            idle=IdleProfile(sampler, reader, scratch),
            halt=self._halt,
            desk=self._desk,
            watching=WatchSettings(
                reader=reader,
                stall_minutes=spec.stall_minutes,
                ram_bytes=limits.ram_bytes,
            ),
            spawn=Preloader(self._halt, scratch, trials=len(trials)).spawn,
            scratch=scratch,
            is_on_farm=bool(self._job_id),
            run_id=self._run_id,
            metric_patterns={**sweep.metrics, **spec.metrics},
            objective=sweep.metric or "",
            tally=self._tally,
            passing=sweep.passing,
            pruner=pruner_for(sweep, spec, run),
            is_adaptive=bool(sweep.adaptive),
            job_id=self._job_id,
        )
        return context, packer, need

    def _see_through(self, scheduler: Scheduler, context: TaskContext, run: Run) -> int:
        self._halt.listen()
        with context.sampler.running(), context.idle.running():
            scheduler.run()
        if (error := scheduler.wait_for_uploads()) and not isinstance(error, Superseded):
            self._has_stored_all = False
            say(f"Some work couldn't be stored, so a later run can't continue from it: {error}")
        self._record |= {"records": scheduler.records, "usage": _usage(context)}
        self._record["out_of_time"] = self._halt.reason is Reason.MAX_HOURS
        if self._halt.reason is Reason.MAX_COST:
            self._record["out_of_money"] = True
        if self._halt.reason is Reason.SIGNAL:
            return TERMINATED
        if scheduler.host_fault:
            return self._after_host_fault(scheduler.host_fault, run)
        if isinstance(error, Superseded):
            say(f"openjd_fail: Stopped, as {error}.")
            return TRY_AGAIN
        if self._halt.reason and self._halt.reason in INTERRUPTIONS and scheduler.is_unfinished:
            say(f"openjd_fail: Stopped, as {self._halt.reason.value}. The task's retry continues.")
            return TRY_AGAIN
        return 0

    def _prepare(self, spec: RunSpec, scratch: Path, gpus: Gpus, run: Run) -> PreparedEnvironment:
        environment = prepare(
            spec,
            scratch=scratch,
            is_on_farm=bool(self._job_id),
            resources=TaskResources(
                environments=self._environments,
                copies=self._copies,
                gpus=gpus,
                home=AtHome.from_parameters(self._parameters),
                in_place=self._named.in_place,
                agree=run.agree_on,
                data=self._data,
                step_folders=self._step_folders,
            ),
        )
        self._record["origin"]["packages"] = dict(environment.packages)
        if environment.container:
            self._record["origin"]["image"] = environment.container.image
        with suppress(ServiceError):  # it only adds to what a client can show
            run.write_plan(self._record)
        return environment

    def _after_host_fault(self, fault: HostFault, run: Run) -> int:
        may_move = self._job_id and fault.is_of_this_host_alone
        if (
            may_move
            and with_retries(lambda: run.count("faults"), what="a retry") <= HOST_FAULT_RETRIES
        ):
            say(f"openjd_fail: This worker can't go on: {fault.cause}.")
            return TRY_AGAIN
        self._tally.report({}, is_failure=True)
        self._record["host_fault"] = (
            f"The job couldn't go on, as {fault.cause}. {fault.advice}".strip()
        )
        return 0

    def _open_trials(self, run: Run, trials: list[Trial], spec: RunSpec) -> list[Trial]:
        """Those that haven't finished, with the ones that this task had already taken first."""
        finished = run.finished({trial.key for trial in trials})
        self._tally.total = len(trials)
        self._tally.report({t.name: finished[t.key]["status"] for t in trials if t.key in finished})
        trials = [trial for trial in trials if trial.key not in finished]
        if finished and trials:
            say(f"{len(finished):,} of the trials have already finished.")
        names = {trial.name for trial in trials}
        own = run.own_claims(names, self._worker) if spec.workers > spec.nodes else set()
        return sorted(trials, key=lambda trial: trial.name not in own)

    def _find_gpus(self, spec: RunSpec) -> Gpus:
        visible = (os.environ | dict(spec.variables)).get("CUDA_VISIBLE_DEVICES")
        return Gpus("" if spec.device == "cpu" else visible)


def _usage(context: TaskContext) -> dict[str, Any]:
    more = {"gpu_fault": context.environment.gpu_fault, "idle": context.idle.record()}
    return context.sampler.usage() | more


def _describe(limits: Limits, gpus: Gpus) -> str:
    cards = [
        card.name + ("" if card.free_mib is None else f" ({size_text(card.free_mib << 20)} free)")
        for card in gpus.cards
    ]
    parts = [f"{limits.cores:g} cores", f"{size_text(limits.ram_bytes)} of RAM"]
    problem = f" ({gpus.problem})" if gpus.problem else ""
    name = os.environ.get(layout.MACHINE_VARIABLE)
    return (
        f"Host{f' {name}' if name else ''}: {', '.join([*parts, *(cards or ['no GPU'])])}{problem}."
    )
