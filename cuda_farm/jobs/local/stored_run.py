"""A local run that is known only by its output folder, as an older or a copied one is."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from cuda_farm.core.layout import LOG, STEPS, TRIALS
from cuda_farm.core.records import load_summary
from cuda_farm.jobs.events import Emit, LogLines
from cuda_farm.jobs.history.job_files import JobFile, trial_of
from cuda_farm.jobs.job import EndedJob
from cuda_farm.jobs.local.folder import RunFolder
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.run import Run, home_in
from cuda_farm.store.tombstones import Tombstone, read_tombstone, removed_in


class StoredRun(EndedJob):
    def __init__(self, folder: Path) -> None:
        summary = load_summary(folder)
        super().__init__(str(folder), summary["name"] if summary else folder.name, folder, summary)
        self._run_folder = RunFolder(folder, self.name, self.stored_run)

    def stored_run(self) -> Run | None:
        return Run.in_folder(self._folder)

    def tombstone(self) -> Tombstone | None:
        home = home_in(self._folder)
        found = filter(None, (read_tombstone(home, id) for id in removed_in(home)))
        newest = max(found, key=lambda each: each["created_at"], default=None)
        return newest if newest and not self.stored_run() else None

    def _read_log(self, emit: Emit) -> None:
        found = (self._folder.glob(f"{start}{TRIALS}/*/{LOG}") for start in ("", f"{STEPS}/*/"))
        for path in sorted(chain(*found)):
            trial = trial_of(path.relative_to(self._folder).as_posix()) or ""
            with path.open(encoding="utf-8", errors="replace") as file:
                while lines := file.readlines(2**20):
                    emit(LogLines(trial, [line.rstrip("\n") for line in lines]))

    def _own_folder(self) -> Path:
        return self._folder

    def _open_store(self) -> StoredTrials | None:
        return self._run_folder.open_store()

    def _files(self) -> list[JobFile]:
        return self._run_folder.files()

    def _get(self, output: Path | None, paths: Sequence[str], emit: Emit) -> Path:
        return self._run_folder.get(output, paths, emit, how="interrupted")
