"""A local run that is known only by its output folder, as an older or a copied one is."""

from collections.abc import Sequence
from pathlib import Path

from cuda_farm.core.layout import LOG, TRIALS
from cuda_farm.core.records import load_summary
from cuda_farm.jobs.ending import Ending
from cuda_farm.jobs.events import Emit, LogLines
from cuda_farm.jobs.history.job_files import JobFile
from cuda_farm.jobs.history.output_folders import outputs_in
from cuda_farm.jobs.job import Job, Pause
from cuda_farm.jobs.local.folder import RunFolder
from cuda_farm.jobs.result import Result, Status, final_status
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.run import Run


class StoredRun(Job):
    def __init__(self, folder: Path) -> None:
        self._folder, self._summary = folder, load_summary(folder)
        super().__init__(str(folder), self._summary["name"] if self._summary else folder.name)
        self._run_folder = RunFolder(folder, self.name, lambda: Run.in_folder(folder))

    @property
    def output(self) -> Path:
        return self._folder

    def follow(
        self, emit: Emit, *, verbose: bool, pause: Pause, output: Path | None = None
    ) -> Result:
        self._read_log(emit)
        folder = self._get(output, (), emit)
        return Result.of(
            self.id,
            Ending.of_summary(self._summary),
            outputs_in([folder]),
            output=folder,
            resumable_as=self.id,
            advice="",
        )

    def _status(self) -> Status:
        return final_status(Ending.of_summary(self._summary).status)

    def _read_log(self, emit: Emit) -> None:
        for path in sorted((self._folder / TRIALS).glob(f"*/{LOG}")):
            with path.open(encoding="utf-8", errors="replace") as file:
                while lines := file.readlines(2**20):
                    emit(LogLines(path.parent.name, [line.rstrip("\n") for line in lines]))

    def _cancel(self) -> None:
        """It has already ended."""

    def _own_folder(self) -> Path:
        return self._folder

    def _open_store(self) -> StoredTrials | None:
        return self._run_folder.open_store()

    def _files(self) -> list[JobFile]:
        return self._run_folder.files()

    def _get(self, output: Path | None, paths: Sequence[str], emit: Emit) -> Path:
        return self._run_folder.get(output, paths, emit, how="interrupted")
