"""A job on this machine."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from cuda_farm.core.records import load_summary
from cuda_farm.farm.job_state import final_status
from cuda_farm.jobs.ending import Ending, Phases
from cuda_farm.jobs.events import Emit, LogLines
from cuda_farm.jobs.history.job_files import JobFile
from cuda_farm.jobs.history.local_jobs import JobFolder, LocalRecord, is_alive
from cuda_farm.jobs.history.output_folders import outputs_in
from cuda_farm.jobs.history.references import is_stored_in, results_folder
from cuda_farm.jobs.job import Job, Pause
from cuda_farm.jobs.local.event_file import SOURCE, EventReader
from cuda_farm.jobs.local.folder import RunFolder
from cuda_farm.jobs.missing_library import install_advice
from cuda_farm.jobs.result import Result
from cuda_farm.jobs.session_log import SessionLog
from cuda_farm.jobs.status import Status, how_it_ended
from cuda_farm.jobs.trial_progress import TrialProgress
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.run import Run, home_in
from cuda_farm.store.tombstones import Removed, Tombstone, read_tombstone

POLL_SECONDS = 0.05


class LocalJob(Job):
    def __init__(self, folder: JobFolder, record: LocalRecord) -> None:
        super().__init__(folder.id, record.name)
        self._folder, self._record = folder, record

    @property
    def output(self) -> Path | None:
        if not self._record.output:
            return None
        return results_folder(Path(self._record.output), self.id, started_at=self._record.started)

    @property
    def started_at(self) -> datetime:
        return datetime.fromtimestamp(self._record.started, UTC)

    @property
    def ended_at(self) -> datetime | None:
        if self.is_running:
            return None
        return datetime.fromtimestamp(self._folder.last_written_at(), UTC)

    @property
    def bare_status(self) -> Status:
        """Without reading its summary, which tells more kinds of ending apart."""
        return self._status()

    def kill(self) -> None:
        """Stops it with no time to save."""
        self._cancel()
        self._folder.kill_request.touch()

    def follow(
        self, emit: Emit, *, verbose: bool, pause: Pause, output: Path | None = None
    ) -> Result:
        reader, emit = self._events(), TrialProgress(emit)
        log = SessionLog(emit, source=SOURCE, verbose=verbose, is_brief=True)
        while True:
            is_running = self.is_running  # first, so that its last events are read
            is_behind = _relay(reader, log, emit)
            if not (is_running or is_behind):
                break
            pause(0 if is_behind else POLL_SECONDS)
        ending = self._ending()
        if ending.status == "FAILED":
            ending = replace(ending, last_lines=list(log.tail))
        has_moved = self.output and str(self.output) != self._record.output
        paths = (
            [self.output]
            if self.output and has_moved
            else list(map(Path, self._record.output_paths))
        )
        return Result.of(
            self.id,
            ending,
            outputs_in([output] if output else paths) if self._get(output, (), emit) else [],
            output=self.output and (output or self.output),
            resumable_as=str(self.output)
            if self.output and is_stored_in(self.output) and not self.tombstone()
            else None,
            advice=self._advice(ending),
        )

    @property
    def is_running(self) -> bool:
        return is_alive(self._record.pid, self._record.started)

    def _elapsed_seconds(self) -> float:
        return round(time.time() - self._record.started, 1)

    def _events(self) -> EventReader:
        if self._folder.is_removed:
            raise Removed(self.id)
        return EventReader(self._folder.events)

    def _ending(self) -> Ending:
        if ending := self._folder.ending():
            return ending
        if self._folder.is_removed:
            raise Removed(self.id)
        said = self._folder.runner_log.read_text("utf-8", errors="replace").strip().splitlines()
        cause = f"failed: {said[-1]}" if said else "was killed, or the machine went down."
        no_time = Phases(waiting=0, environment=0, work=0)
        return Ending(status="FAILED", phases=no_time, reason=f"The process that ran it {cause}")

    def _advice(self, ending: Ending) -> str:
        if ending.succeeded:
            return self._record.advice_on_success
        if self._record.builds_packages:  # what a recipe lacks isn't this Python's
            return ""
        summary = load_summary(self.output) if self.output else None
        if summary and (summary.get("image") or "Requirements" in summary.get("settings", {})):
            return ""  # nor is what a project's own environment lacks
        lines, is_users = [*ending.last_lines, ending.reason], summary and summary.get("command")
        return install_advice(lines, is_users_command=bool(is_users)) or ""

    def _status(self) -> Status:
        return "running" if self.is_running else final_status(self._ending().status)

    def _ending_check(self) -> Callable[[], Ending | None]:
        return lambda: None if self.is_running else self._ending()

    def _poll_log(self, emit: Emit, *, to_the_end: bool) -> Iterator[bool]:
        reader = self._events()
        log = SessionLog(emit, source=SOURCE, verbose=self.verbose)
        while True:
            is_awaited = to_the_end and self.is_running  # first, so that its last events are read
            yield (is_behind := _relay(reader, log, emit))
            if not (is_awaited or is_behind):
                return
            time.sleep(0 if is_behind else POLL_SECONDS)

    def _cancel(self) -> None:
        self._folder.cancel_request.touch()

    def _own_folder(self) -> Path | None:
        return self.output

    def _open_store(self) -> StoredTrials | None:
        return folder.open_store() if (folder := self._run_folder()) else None

    def _files(self) -> list[JobFile]:
        return folder.files() if (folder := self._run_folder()) else []

    def _get(self, output: Path | None, paths: Sequence[str], emit: Emit) -> Path | None:
        folder, how = self._run_folder(), how_it_ended(self._status())
        return folder.get(output, paths, emit, how=how) if folder else None

    def _run_folder(self) -> RunFolder | None:
        return RunFolder(self.output, self.name, self.stored_run) if self.output else None

    def stored_run(self) -> Run | None:
        if not self._record.output or self.tombstone():
            return None
        first_output = Path(self._record.output)
        if run := Run.open(home_in(first_output), self.id):
            return run
        # The local runs of 76af267 weren't stored under their jobs' IDs.
        run = Run.in_folder(first_output) if self.output == first_output else None
        return run if run and run.is_of_format_1 else None

    def tombstone(self) -> Tombstone | None:
        output = self._record.output
        return read_tombstone(home_in(Path(output)), self.id) if output else None


def _relay(reader: EventReader, log: SessionLog, emit: Emit) -> bool:
    """Returns whether anything was new."""
    events = reader.read()
    for event in events:
        if isinstance(event, LogLines):
            log.show(event.lines)
        else:
            emit(event)
    return bool(events)
