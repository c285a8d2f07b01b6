"""A job on the farm."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.records import load_summary
from cuda_farm.core.secrets.secret_values import masked
from cuda_farm.farm.account import AWS_ERRORS
from cuda_farm.farm.cost import job_cost
from cuda_farm.farm.error_translation import as_farm_errors
from cuda_farm.farm.job_state import final_status
from cuda_farm.farm.queue import Queue, Record, has_ended, job_status, state_of
from cuda_farm.jobs.ending import Ending
from cuda_farm.jobs.events import Emit, ignore
from cuda_farm.jobs.history.delivery import Delivery, bare_plan
from cuda_farm.jobs.history.farm_runs import stored_run, tombstone_of
from cuda_farm.jobs.history.fetched import FetchedFiles
from cuda_farm.jobs.history.job_files import JobFile
from cuda_farm.jobs.history.output_folders import MAIN_PARAMETER, Outputs, count_files
from cuda_farm.jobs.history.references import results_folder
from cuda_farm.jobs.job import Job, Pause
from cuda_farm.jobs.remote.download import Uploads, download_places
from cuda_farm.jobs.remote.follow import Follower
from cuda_farm.jobs.result import Result
from cuda_farm.jobs.retry import with_retries
from cuda_farm.jobs.status import Status, how_it_ended
from cuda_farm.report.steps.stored import stored_trials
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.run import Run
from cuda_farm.store.tombstones import Tombstone

POLL_SECONDS = 1


class RemoteJob(Job):
    def __init__(self, queue: Queue, id: str, name: str, *, advice_on_success: str = "") -> None:
        super().__init__(id, name)
        self._queue, self._advice_on_success = queue, advice_on_success

    @property
    def output(self) -> Path | None:
        with as_farm_errors():
            job = self._queue.job(self.id)
            return main_output(job, moved_output(job))

    def cost(self, *, wait_seconds: float = 60) -> float | None:
        with as_farm_errors():
            return job_cost(self._queue, self._queue.job(self.id), wait_seconds=wait_seconds)

    def follow(
        self, emit: Emit, *, verbose: bool, pause: Pause, output: Path | None = None
    ) -> Result:
        follower = Follower(self._queue, self.id, emit, verbose=verbose, is_brief=True)
        while not follower.is_done:
            is_behind = with_retries(follower.poll, emit, pause)
            follower.stop_pointless_retries()
            pause(0 if is_behind or follower.is_done else POLL_SECONDS)
        ending = with_retries(follower.result, emit, pause)
        output = output or moved_output(follower.job)
        outputs = with_retries(lambda: self._deliver(follower.job, output, (), emit), emit)
        can_resume = "Resume" in follower.job.get("parameters", {})
        if can_resume:
            with suppress(*AWS_ERRORS):  # it is only a hint
                can_resume = bool(self.stored_run())
        return Result.of(
            self.id,
            ending,
            outputs,
            output=main_output(follower.job, output),
            resumable_as=self.id if can_resume else None,
            advice=self._advice_on_success if ending.succeeded else "",
        )

    def stored_run(self) -> Run | None:
        return stored_run(self._queue, self.id)

    def tombstone(self) -> Tombstone | None:
        return tombstone_of(self._queue, self.id)

    def submitted_command(self) -> str:
        with as_farm_errors():
            parameters = self._queue.job(self.id).get("parameters", {})
        return masked(parameters.get("Command", {}).get("string", ""))

    def _deliver(
        self, job: Record, folder: Path | None, paths: Sequence[str], emit: Emit
    ) -> list[Outputs]:
        if not (main := main_output(job, folder)):
            return []
        uploads = Uploads(self._queue, job, folder)
        delivery = self._delivery(job, uploads, main)
        with FetchedFiles.at(main, self.id) as into:
            wanted = delivery.fetch(into, paths, emit, is_final=lambda n: uploads.is_here(main, n))
            outputs = uploads.download(emit, only={main / n for n in wanted} if paths else None)
            if has_ended(job) and not paths:
                delivery.report(into, emit, how=how_it_ended(final_status(job_status(job))))
        if not delivery.used_the_store:
            return outputs
        return [Outputs(main, count_files(main)), *(each for each in outputs if each.path != main)]

    def _delivery(self, job: Record, uploads: Uploads, main: Path) -> Delivery:
        sizes = {name: file.size for name, (file, _) in uploads.files[main].items()}
        has_store = "Resume" in job.get("parameters", {})
        return Delivery(self._open_store if has_store else lambda: None, sizes)

    def _own_folder(self) -> Path | None:
        summary = load_summary(folder) if (folder := self.output) else None
        return folder if summary and summary["job_id"] == self.id else None

    def _open_store(self) -> StoredTrials | None:
        run = self.stored_run()
        return stored_trials(run, bare_plan(self.id, self.name)) if run else None

    def _files(self) -> list[JobFile]:
        job = self._queue.job(self.id)
        if not (main := main_output(job, None)):
            return []
        return self._delivery(job, Uploads(self._queue, job, None), main).files()

    def _elapsed_seconds(self) -> float:
        return max(0.0, round(time.time() - self._queue.job(self.id)["startedAt"].timestamp(), 1))

    def _status(self) -> Status:
        return state_of(self._queue.job(self.id))

    def _ending_check(self) -> Callable[[], Ending | None]:
        follower = Follower(self._queue, self.id, ignore, verbose=False)

        def check() -> Ending | None:
            if follower.poll_without_log():
                return follower.result()
            follower.stop_pointless_retries()
            return None

        return check

    def _poll_log(self, emit: Emit, *, to_the_end: bool) -> Iterator[bool]:
        # The last lines of a job that has ended may still be on their way.
        to_the_end = to_the_end or self._has_ended()
        follower = Follower(self._queue, self.id, emit, verbose=self.verbose)
        while True:
            yield (is_behind := with_retries(follower.poll, emit))
            if follower.is_done or not (to_the_end or is_behind):
                return
            time.sleep(0 if is_behind else POLL_SECONDS)

    def _cancel(self) -> None:
        if not has_ended(self._queue.job(self.id)):
            self._queue.cancel(self.id)

    def _get(self, output: Path | None, paths: Sequence[str], emit: Emit) -> Path | None:
        job = self._queue.job(self.id)
        self._deliver(job, output := output or moved_output(job), paths, emit)
        return main_output(job, output)


def moved_output(job: Record) -> Path | None:
    """Where its outputs belong, if a later job has taken its folder over."""
    main = main_output(job, None)
    return moved if main and (moved := results_folder(main, job["jobId"])) != main else None


def main_output(job: Record, folder: Path | None) -> Path | None:
    places = download_places(job, folder)
    named = job.get("parameters", {}).get(MAIN_PARAMETER, {}).get("path")
    wanted = (place for at, place in places.items() if named and Path(*at) == Path(named))
    return next(wanted, next(iter(places.values()), None))
