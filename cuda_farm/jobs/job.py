"""A job that has been started, on the farm or on this machine."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import Summary
from cuda_farm.core.shell import user_path
from cuda_farm.farm.error_translation import as_farm_errors
from cuda_farm.jobs.display import printable
from cuda_farm.jobs.ending import Ending
from cuda_farm.jobs.events import Emit, Event, LogLines, ignore
from cuda_farm.jobs.history.delivery import trial_log
from cuda_farm.jobs.history.job_files import JobFile
from cuda_farm.jobs.history.output_folders import outputs_in
from cuda_farm.jobs.history.overview import Overview, overview_from_store
from cuda_farm.jobs.result import Result
from cuda_farm.jobs.status import Status, final_status, how_it_ended
from cuda_farm.report.stored import StoredTrials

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

    def wait(self, timeout: float | None = None, *, on_event: Emit | None = None) -> Result:
        """Waits for the end, and fetches the outputs. A job that fails is a result too.

        After `timeout` seconds it raises TimeoutError. Neither that nor Ctrl-C affects the job.
        """
        started = time.monotonic()

        def pause(seconds: float) -> None:
            left = seconds if timeout is None else started + timeout - time.monotonic()
            if timeout is not None and left <= 0 < seconds:
                raise TimeoutError(f"{self.id} hasn't ended after {timeout:g} s. It goes on.")
            time.sleep(max(0, min(seconds, left)))

        with as_farm_errors():
            return self.follow(on_event or self.on_event, verbose=self.verbose, pause=pause)

    def logs(self, *, tail: int | None = None, trial: str | None = None) -> str:
        """The log so far, or its last `tail` lines. That of a `trial` is as of its last sync."""
        if tail is not None and not (type(tail) is int and tail >= 0):
            raise FarmError(f"--tail {tail!r}: give a whole number, 0 or more.")
        lines: deque[str] = deque(maxlen=tail)

        def keep(event: Event) -> None:
            lines.extend(map(printable, event.lines) if isinstance(event, LogLines) else ())

        with as_farm_errors():
            if trial is None:
                self._read_log(keep)
            else:
                keep(LogLines(trial, trial_log(self._open_store, trial, tail=tail)))
        return "".join(f"{line}\n" for line in lines)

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
        minimize: str | None = None,
        maximize: str | None = None,
        metrics: Mapping[str, str] | None = None,
    ) -> Overview:
        """Its settings, trials and metrics so far, ranked as planned or by the metric given.

        `metrics` are regular expressions by name, which are looked for in its logs.
        """
        with as_farm_errors():
            return (
                self._overview().with_printed(metrics).ranked(minimize=minimize, maximize=maximize)
            )

    def curves(self, trial: str | None = None) -> list[dict[str, Any]]:
        """One row for each point, with `trial`, `metric`, `step` and `value`."""
        with as_farm_errors():
            return self._overview().curves(trial)

    def cost(self, *, wait_seconds: float = 60) -> float | None:
        """In dollars, as the service estimates it. None if that is unknown, or for a local job."""
        return None

    def _overview(self) -> Overview:
        status, folder = self._status(), self._own_folder()
        has_ended = status not in ("pending", "running")
        if (
            folder
            and has_ended
            and (found := Overview.of_folder(folder, id=self.id, status=status))
        ):
            return found
        return overview_from_store(
            Overview(id=self.id, name=self.name, status=status, output=self.output),
            self._open_store,
            how_it_ended(status),
        )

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
    def _read_log(self, emit: Emit) -> None: ...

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
        return Result.of(self.id, ending, outputs, output=folder, resumable_as=self.id, advice="")

    def _status(self) -> Status:
        return final_status(Ending.of_summary(self._summary).status)

    def _cancel(self) -> None:
        """It has already ended."""
