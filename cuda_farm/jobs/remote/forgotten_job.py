"""A job that only the bucket knows.

The service forgets a job after 120 days, and never hears of a pipeline whose steps were all reused.
"""

from collections.abc import Sequence
from pathlib import Path

from cuda_farm.core.records import load_summary
from cuda_farm.jobs.events import Emit, LogLines
from cuda_farm.jobs.history.delivery import Delivery, bare_plan, from_store, trial_log
from cuda_farm.jobs.history.fetched import FetchedFiles
from cuda_farm.jobs.history.job_files import JobFile
from cuda_farm.jobs.history.output_folders import RUNS
from cuda_farm.jobs.job import EndedJob
from cuda_farm.report.steps.stored import stored_trials
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.run import Run


class ForgottenJob(EndedJob):
    """Its outputs go to `folder`, or else to one under runs/. `log` stands for its trials' logs."""

    def __init__(self, run: Run, folder: Path | None = None, *, log: Sequence[str] = ()) -> None:
        self._run, self._log = run, log
        self._trials = from_store(lambda: stored_trials(run, bare_plan(run.id, run.id)))
        folder = (folder or RUNS / run.id).absolute()
        super().__init__(run.id, self._trials.name, folder, from_store(run.summary))

    def stored_run(self) -> Run:
        return self._run

    def tombstone(self) -> None:
        """One that was removed isn't found."""

    def _read_log(self, emit: Emit) -> None:
        if self._log:
            emit(LogLines("its steps", self._log))
            return
        for trial in from_store(lambda: self._trials.planned):
            emit(LogLines(trial["name"], trial_log(self._open_store, trial["name"], tail=None)))

    def _own_folder(self) -> None:
        """The store has all that the folder could."""

    def _open_store(self) -> StoredTrials:
        return self._trials

    def _files(self) -> list[JobFile]:
        return Delivery(self._open_store, {}).files()

    def _get(self, output: Path | None, paths: Sequence[str], emit: Emit) -> Path:
        delivery = Delivery(self._open_store, {})
        with FetchedFiles.at(output or self._folder, self.id) as into:
            delivery.fetch(into, paths, emit, is_final=lambda _: True)
            if not (paths or load_summary(into.folder)):
                delivery.report(into, emit, how="" if self._summary else "cut short")
        return into.folder
