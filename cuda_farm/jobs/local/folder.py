"""A local run's output folder, which also holds its store."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.records import CutShort
from cuda_farm.jobs.events import Emit
from cuda_farm.jobs.history.delivery import Delivery, bare_plan
from cuda_farm.jobs.history.fetched import FetchedFiles
from cuda_farm.jobs.history.job_files import Content, JobFile, files_in, trial_of
from cuda_farm.report.steps.stored import stored_trials
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.run import Run


class RunFolder:
    """`run` finds the run whose results belong in the folder."""

    def __init__(self, path: Path, name: str, run: Callable[[], Run | None]) -> None:
        self._path, self._name, self._run = path, name, run
        self._key = str(path.resolve())  # the same for each job that continues there

    def open_store(self) -> StoredTrials | None:
        plan = bare_plan(None, self._name)
        with suppress(OSError, ValueError):
            plan = json.loads(layout.task_record_file(self._path, 1).read_bytes())
        return stored_trials(run, plan) if (run := self._run()) else None

    def files(self) -> list[JobFile]:
        with FetchedFiles.at(self._path, self._key) as fetched:
            made = {name for name in (layout.SUMMARY, layout.REPORT) if name in fetched}
        found = self._delivery(self._delivered()).files()
        found += [JobFile(name, (self._path / name).stat().st_size) for name in made]
        return sorted(found, key=lambda file: file.path)

    def get(self, output: Path | None, paths: Sequence[str], emit: Emit, *, how: CutShort) -> Path:
        """`how` says how it ended, if it did so with no report."""
        is_elsewhere = output is not None and output.resolve() != self._path.resolve()
        delivered = self._delivered()
        delivery = self._delivery(delivered)
        with FetchedFiles.at(output or self._path, self._key) as into:
            wanted = delivery.fetch(into, paths, emit, is_final=lambda _: True)
            if is_elsewhere:
                into.fetch({name: delivered[name] for name in wanted}, emit)
            if how and not paths and layout.SUMMARY not in into:
                delivery.report(into, emit, how=how)
        return output or self._path

    def _delivered(self) -> dict[str, Content]:
        with FetchedFiles.at(self._path, self._key) as fetched:
            files = {
                name: each
                for name, each in files_in(self._path).items()
                if name not in fetched and not name.startswith(f"{layout.EARLIER}/")
            }
        # Until a trial has been delivered, with its log, anything in its folder is the user's.
        done = {None, *(trial_of(name) for name in files if name.endswith(f"/{layout.LOG}"))}
        return {
            n: each for n, each in files.items() if layout.SUMMARY in files or trial_of(n) in done
        }

    def _delivery(self, delivered: dict[str, Content]) -> Delivery:
        return Delivery(self.open_store, {name: each.size for name, each in delivered.items()})
