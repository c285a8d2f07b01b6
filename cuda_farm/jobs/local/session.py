"""Runs a job on this machine with the OpenJD runtime that the workers use, one task at a time."""

import logging
import os
import queue
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from openjd import model as openjd
from openjd.sessions import LOG, ActionState, ActionStatus, Session

from cuda_farm.core.layout import RUNNER_VARIABLE
from cuda_farm.jobs.ending import Ending, Interval, Phases, failure_reason
from cuda_farm.jobs.events import (
    Emit,
    LogLines,
    Progress,
    StepProgress,
)
from cuda_farm.jobs.local.event_file import SOURCE


class _Stopped(Exception):
    def __init__(self, status: str, reason: str = "") -> None:
        super().__init__(reason)
        self.status = status


class _ToEvents(logging.Handler):
    def __init__(self, emit: Emit) -> None:
        super().__init__()
        self._emit = emit

    def emit(self, record: logging.LogRecord) -> None:
        self._emit(LogLines(SOURCE, [record.getMessage()]))


class LocalSession:
    """Host requirements are ignored, and the first failure ends the job.

    The log that it emits is whole, bookkeeping included. `is_asked_to_stop` is true once for each
    request: the first gives a task time to save, and the second ends it at once.
    """

    def __init__(
        self,
        expanded: openjd.JobWithSymbolTables,
        parameters: openjd.JobParameterValues,
        *,
        extensions: list[str],
        emit: Emit,
        is_asked_to_stop: Callable[[], bool],
    ) -> None:
        self._expanded, self._parameters, self._extensions = expanded, parameters, extensions
        self._emit, self._is_asked_to_stop = emit, is_asked_to_stop
        self._updates: queue.Queue[ActionStatus] = queue.Queue()
        self._environment_time: list[Interval] = []
        self._work_time: list[Interval] = []
        self._order = openjd.StepDependencyGraph(job=self._expanded.job).topo_sorted()
        self._progress = {
            step.name: StepProgress(
                name=step.name, status="PENDING", done=0, total=len(_tasks(step))
            )
            for step in self._order
        }

    def run(self) -> Ending:
        started, status, reason = datetime.now(UTC), "SUCCEEDED", ""
        job = self._expanded.job
        try:
            with (
                self._open_session() as self._session,
                self._entered(job.jobEnvironments, self._expanded.job_symbol_table),
            ):
                for step in self._order:
                    self._run_step(step)
        except _Stopped as stop:
            status, reason = stop.status, str(stop)
        phases = Phases.of(
            (started, datetime.now(UTC)), environment=self._environment_time, work=self._work_time
        )
        return Ending(status=status, phases=phases, reason=reason)

    @contextmanager
    def _open_session(self) -> Iterator[Session]:
        handler = _ToEvents(self._emit)
        LOG.addHandler(handler)
        try:
            with (
                tempfile.TemporaryDirectory(prefix="cuda-farm-") as root,
                Session(
                    session_id="local",
                    job_name=str(self._expanded.job.name),
                    job_parameter_values=self._parameters,
                    callback=lambda _, status: self._updates.put(status),
                    os_env_vars={
                        "PATH": os.pathsep.join(
                            [str(Path(sys.executable).parent), *os.get_exec_path()]
                        ),
                        "PYTHONUNBUFFERED": "1",
                        RUNNER_VARIABLE: str(os.getpid()),
                    },
                    session_root_directory=Path(root),
                    revision_extensions=openjd.RevisionExtensions(
                        spec_rev=openjd.SpecificationRevision.v2023_09,
                        supported_extensions=self._extensions,
                    ),
                ) as session,
            ):
                yield session
        finally:
            LOG.removeHandler(handler)

    def _run_step(self, step: openjd.Step) -> None:
        symbols = self._expanded.step_symbol_tables.get(step.name)
        try:
            with self._entered(step.stepEnvironments, symbols, step_name=step.name):
                for done, parameters in enumerate(_tasks(step)):
                    self._report(step.name, status="RUNNING", done=done, under_way=0)
                    with self._action(f"A task of {step.name}", step_name=step.name):
                        self._session.run_task(
                            step_script=step.script,
                            task_parameter_values=parameters,
                            step_name=step.name,
                            resolved_symtab=symbols,
                        )
        except _Stopped as stop:
            self._report(step.name, status=stop.status)
            raise
        self._report(step.name, status="SUCCEEDED", done=self._progress[step.name].total)

    @contextmanager
    def _entered(
        self, environments: Sequence[Any] | None, symbols: Any, *, step_name: str | None = None
    ) -> Iterator[None]:
        """Each environment that was entered is exited, also after a failure."""
        depth = len(self._session.environments_entered)
        try:
            for environment in environments or ():
                with self._action(f"The environment {environment.name}"):
                    self._session.enter_environment(
                        environment=environment, step_name=step_name, resolved_symtab=symbols
                    )
            yield
        finally:
            failing = sys.exception()
            failed_exits: list[_Stopped] = []
            for identifier in reversed(self._session.environments_entered[depth:]):
                try:
                    with self._action("Leaving an environment", is_exit=True):
                        self._session.exit_environment(
                            identifier=identifier,
                            keep_session_running=not (failing or failed_exits),
                            resolved_symtab=symbols,
                        )
                except _Stopped as stop:
                    failed_exits.append(stop)
            if failed_exits and not failing:
                raise failed_exits[0]

    @contextmanager
    def _action(self, what: str, *, step_name: str = "", is_exit: bool = False) -> Iterator[None]:
        """Waits for the action that the body starts, and raises unless it succeeds."""
        if not is_exit and self._is_asked_to_stop():
            raise _Stopped("CANCELED")
        started = datetime.now(UTC)
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise _Stopped(
                "FAILED", failure_reason(what, exit_code=None, message=str(error))
            ) from None
        status = self._wait(step_name)
        (self._work_time if step_name else self._environment_time).append(
            (started, datetime.now(UTC))
        )
        if status.state == ActionState.CANCELED:
            raise _Stopped("CANCELED")
        if status.state != ActionState.SUCCESS:
            timed_out = status.state == ActionState.TIMEOUT
            message = "it ran past its timeout." if timed_out else status.fail_message
            raise _Stopped(
                "FAILED", failure_reason(what, exit_code=status.exit_code, message=message)
            )

    def _wait(self, step_name: str) -> ActionStatus:
        grace = None
        while True:
            if self._is_asked_to_stop():
                with suppress(RuntimeError):  # the action has just ended
                    self._session.cancel_action(time_limit=grace)
                grace = timedelta(seconds=0)
            with suppress(queue.Empty):
                status = self._updates.get(timeout=0.1)
                if status.state != ActionState.RUNNING:
                    return status if grace is None else replace(status, state=ActionState.CANCELED)
                if step_name:
                    self._report(step_name, under_way=(status.progress or 0) / 100)

    def _report(self, step_name: str, **changes: Any) -> None:
        self._progress[step_name] = replace(self._progress[step_name], **changes)
        self._emit(Progress(list(self._progress.values())))


def _tasks(step: openjd.Step) -> openjd.StepParameterSpaceIterator:
    tasks = openjd.StepParameterSpaceIterator(space=step.parameterSpace)
    if tasks.chunks_adaptive:  # these have no length; one machine gains nothing from adapting
        return openjd.StepParameterSpaceIterator(
            space=step.parameterSpace, chunks_task_count_override=tasks.chunks_default_task_count
        )
    return tasks
