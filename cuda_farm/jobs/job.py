"""A job that has been started, on the farm or on this machine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

from cuda_farm.core.errors import FarmError
from cuda_farm.core.live_records import EXEC_SECONDS
from cuda_farm.core.records import Summary
from cuda_farm.core.shell import user_path
from cuda_farm.farm.error_translation import as_farm_errors
from cuda_farm.farm.job_state import final_status
from cuda_farm.jobs.ending import Ending
from cuda_farm.jobs.events import Emit, LogLines, ignore
from cuda_farm.jobs.history.delivery import from_store, trial_log
from cuda_farm.jobs.history.job_files import JobFile
from cuda_farm.jobs.history.output_folders import outputs_in
from cuda_farm.jobs.history.overview import Overview, overview_from_store, step_named
from cuda_farm.jobs.inside import Executed, Inside, Stacks
from cuda_farm.jobs.logs import LogLine, chosen_lines, no_times_in_trial, of_step, polled_trial_log
from cuda_farm.jobs.result import Result
from cuda_farm.jobs.retry import with_retries
from cuda_farm.jobs.status import Status, how_it_ended
from cuda_farm.jobs.times import Since, moment_of
from cuda_farm.jobs.vitals import totals, vitals_of
from cuda_farm.jobs.waiting import Check, as_they_end, pause_until
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.pipeline import step_runs_of
from cuda_farm.store.run import Run
from cuda_farm.store.tombstones import Removed, Tombstone

Pause = Callable[[float], object]


class Job(ABC):
    """It goes on whether or not anything waits for it."""

    def __init__(self, id: str, name: str) -> None:
        self.id, self.name = id, name
        # What `wait` uses, unless it is told otherwise.
        self.on_event: Emit = ignore
        self.verbose = False

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.name}>"

    @property
    def status(self) -> Status:
        """As it is now. Once it has ended, as its result's."""
        with as_farm_errors():
            status = self._status()
        if status in ("succeeded", "failed"):
            with suppress(FarmError), as_farm_errors():  # its store may not be read
                return self._overview().status
        return status

    @property
    @abstractmethod
    def output(self) -> Path | None:
        """Where its outputs are, or will go. None if its bundle has none."""

    @property
    def is_removed(self) -> bool:
        """Whether `rm` has deleted its run from the store."""
        with as_farm_errors():
            return bool(self.tombstone())

    def size(self) -> int | None:
        """The bytes that its store holds. None if it has no store."""
        with as_farm_errors():
            if not (run := self.stored_run()):
                return None
            return from_store(
                lambda: sum(each.size() for each in (run, *step_runs_of(run).values()))
            )

    def wait(
        self, timeout: float | None = None, *, download: bool = True, on_event: Emit | None = None
    ) -> Result:
        """Waits for the end, and fetches the outputs. A job that fails is a result too.

        After `timeout` seconds it raises TimeoutError. Neither that nor Ctrl-C affects the job.
        Without `download`, it reads no log either.
        """
        emit, pause = on_event or self.on_event, pause_until(timeout, self.id)
        with as_farm_errors():
            if download:
                return self.follow(emit, verbose=self.verbose, pause=pause)
            return next(as_they_end([self.result_check()], emit, pause))

    def result_check(self) -> Check:
        """Each call of it gives the job's result, with nothing fetched, or None until its end."""
        find_ending = self._ending_check()

        def check() -> Result | None:
            if not (ending := find_ending()):
                return None
            run = self._overview()
            result = Result.of(
                self.id,
                ending,
                [],
                output=run.output if run.is_in_folder else None,
                summary=run.summary,
                resumable_as=self.id if self.stored_run() else None,
                advice="",
            )
            return replace(result, status=run.status, output=run.output)

        return check

    def logs(
        self,
        *,
        tail: int | None = None,
        trial: str | None = None,
        step: str | None = None,
        since: Since | None = None,
        timestamps: bool = False,
    ) -> str:
        """The log so far, or its last `tail` lines. That of a `trial` is as of its last sync."""
        if timestamps and trial is not None:
            raise no_times_in_trial("--timestamps")
        lines = self.log_lines(tail=tail, trial=trial, step=step, since=since)
        return "".join(f"{line.with_time() if timestamps else line.text}\n" for line in lines)

    def log_lines(
        self,
        *,
        tail: int | None = None,
        trial: str | None = None,
        step: str | None = None,
        since: Since | None = None,
        follow: bool = False,
    ) -> Iterator[LogLine]:
        """The same, line by line. With `follow`, it goes on until the job ends."""
        return chain.from_iterable(self.log_batches(tail, trial, since, step=step, follow=follow))

    def log_batches(
        self,
        tail: int | None,
        trial: str | None,
        since: Since | None,
        *,
        step: str | None = None,
        follow: bool,
    ) -> Iterator[list[LogLine]]:
        """What each poll has brought, which may be nothing."""
        if tail is not None and not (type(tail) is int and tail >= 0):
            raise FarmError(f"--tail {tail!r}: give a whole number, 0 or more.")
        if step is not None:
            with as_farm_errors():
                row = step_named(step, self._overview().steps)
            # The job's own log has nothing of a step that it reused.
            if trial is not None or row["reused"] or isinstance(self, EndedJob):
                trial = f"{step}/{trial}" if trial else step
        if since is not None and trial is not None:
            raise no_times_in_trial("--since")
        start = None if since is None else moment_of(since)
        emit = self.on_event if follow else ignore

        def polls(keep: Emit) -> Iterator[bool]:
            if trial is None:
                yield from self._poll_log(of_step(step, keep) if step else keep, to_the_end=is_live)
            elif is_live:
                yield from polled_trial_log(self._open_store, trial, self._has_ended, keep)
            elif self.tombstone():
                raise Removed(self.id, ", and its trials' logs with it")
            else:
                keep(LogLines(trial, trial_log(self._open_store, trial, tail=tail)))

        with as_farm_errors():
            is_live = follow and not with_retries(self._has_ended, emit)
            yield from chosen_lines(polls, tail=tail, since=start, is_live=is_live, emit=emit)

    def cancel(self) -> None:
        """Asks it to stop, and returns. Its tasks get time to save; `wait` sees them end."""
        with as_farm_errors():
            self._cancel()

    def ls(self) -> list[JobFile]:
        """What it has so far, laid out as its output folder is."""
        with as_farm_errors():
            return self._files()

    def get(self, *paths: str | Path, output: str | Path | None = None) -> Path | None:
        """Fetches what it has so far, or only `paths`, and returns the folder.

        It replaces what an earlier `get` fetched, and never a file that you made or changed.
        """
        with as_farm_errors():
            folder = user_path(output).absolute() if output else None
            return self._get(folder, list(map(str, paths)), self.on_event)

    def show(
        self,
        *,
        step: str | None = None,
        minimize: str | None = None,
        maximize: str | None = None,
        metrics: Mapping[str, str] | None = None,
    ) -> Overview:
        """Its settings, trials and metrics so far, ranked as planned or by the metric given.

        `metrics` are regular expressions by name, which are looked for in its logs.
        """
        with as_farm_errors():
            run = self._overview().step(step) if step else self._overview()
            if run.status == "failed" and not (run.summary or run.is_removed):
                ending = self._ending_check()()
                run = replace(run, early_failure=ending.reason if ending else "")
            return run.with_printed(metrics).ranked(minimize=minimize, maximize=maximize)

    def curves(self, trial: str | None = None) -> list[dict[str, Any]]:
        """One row for each point, with `trial`, `metric`, `step` and `value`."""
        with as_farm_errors():
            return self._overview().curves(trial)

    def vitals(self) -> dict[str, Any] | None:
        """Its elapsed time, its last progress and what it uses. None unless it is running."""
        with as_farm_errors():
            if self._status() != "running":
                return None
            rows = from_store(lambda: vitals_of(self.stored_run()))
            return {"elapsed_seconds": self._elapsed_seconds(), **totals(rows), "trials": rows}

    def stack(self, *, seconds: float | None = None, trial: str | None = None) -> Stacks:
        """Where each of its processes is now, or where they spend that many `seconds`."""
        with as_farm_errors():
            return from_store(lambda: self._inside.stacks(trial=trial, seconds=seconds))

    def exec(
        self,
        command: str | Sequence[str],
        *,
        trial: str | None = None,
        timeout: float = EXEC_SECONDS,
    ) -> Executed:
        """Runs words, or a line for a shell, in a trial's folder and environment."""
        with as_farm_errors():
            return from_store(lambda: self._inside.execute(command, trial=trial, timeout=timeout))

    def release(self, *, trial: str | None = None) -> None:
        """Ends the hold of a failed trial."""
        with as_farm_errors():
            from_store(lambda: self._inside.release(trial=trial))

    @property
    def _inside(self) -> Inside:
        return Inside(f"{self.name} ({self.id})", self._status, self.stored_run)

    def _elapsed_seconds(self) -> float:
        """Since a running job started."""
        return 0

    def cost(self, *, wait_seconds: float = 60) -> float | None:
        """In dollars, as the service estimates it. None if that is unknown, or for a local job."""
        return None

    def submitted_command(self) -> str:
        """For a job that has stored none so far."""
        return ""

    def _has_ended(self) -> bool:
        return self._status() not in ("pending", "running")

    def _overview(self) -> Overview:
        status, folder = self._status(), self._own_folder()
        has_ended = status not in ("pending", "running")
        if (
            folder
            and has_ended
            and (found := Overview.of_folder(folder, id=self.id, status=status))
        ):
            with suppress(FarmError), as_farm_errors():  # its folder is shown without its store too
                return replace(found, is_removed=bool(self.tombstone()))
            return found
        bare = Overview(id=self.id, name=self.name, status=status, output=self.output)
        found = overview_from_store(bare, self._open_store, how_it_ended(status))
        if has_ended and not found.summary and (tombstone := self.tombstone()):
            return replace(
                bare, status=cast(Status, tombstone["status"] or status), is_removed=True
            )
        return found

    @abstractmethod
    def stored_run(self) -> Run | None:
        """None if it has stored nothing, or was removed."""

    @abstractmethod
    def tombstone(self) -> Tombstone | None: ...

    @abstractmethod
    def _own_folder(self) -> Path | None:
        """Its output folder, unless what that holds is another job's."""

    @abstractmethod
    def follow(
        self, emit: Emit, *, verbose: bool, pause: Pause, output: Path | None = None
    ) -> Result:
        """Emits its events from the start. `pause` is called between polls, and may raise."""

    @abstractmethod
    def _status(self) -> Status: ...

    @abstractmethod
    def _ending_check(self) -> Callable[[], Ending | None]: ...

    @abstractmethod
    def _poll_log(self, emit: Emit, *, to_the_end: bool) -> Iterator[bool]:
        """Emits the log so far, or `to_the_end` of the job. Yields whether more is waiting."""

    @abstractmethod
    def _cancel(self) -> None: ...

    @abstractmethod
    def _open_store(self) -> StoredTrials | None: ...

    @abstractmethod
    def _files(self) -> list[JobFile]: ...

    @abstractmethod
    def _get(self, output: Path | None, paths: Sequence[str], emit: Emit) -> Path | None: ...


class EndedJob(Job):
    """One that is known only by what it stored. Its outputs belong in `folder`."""

    def __init__(self, id: str, name: str, folder: Path, summary: Summary | None) -> None:
        super().__init__(id, name)
        self._folder, self._summary = folder, summary

    @property
    def output(self) -> Path:
        return self._folder

    def follow(
        self, emit: Emit, *, verbose: bool, pause: Pause, output: Path | None = None
    ) -> Result:
        self._read_log(emit)
        folder = self._get(output, (), emit) or self._folder
        ending, outputs = Ending.of_summary(self._summary), outputs_in([folder])
        resume = None if self.tombstone() else self.id
        return Result.of(self.id, ending, outputs, output=folder, resumable_as=resume, advice="")

    @abstractmethod
    def _read_log(self, emit: Emit) -> None: ...

    def _poll_log(self, emit: Emit, *, to_the_end: bool) -> Iterator[bool]:
        self._read_log(emit)
        yield False

    def _ending_check(self) -> Callable[[], Ending]:
        return lambda: Ending.of_summary(self._summary)

    def _status(self) -> Status:
        return final_status(Ending.of_summary(self._summary).status)

    def _cancel(self) -> None:
        """It has already ended."""
