"""Turns a REF that may be a run's name into a job's ID or an output folder.

The first that fits wins: a folder that holds a run, a whole ID, a name, the start of an ID.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from botocore.exceptions import NoCredentialsError

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import SUMMARY, holds_run
from cuda_farm.core.records import load_summary
from cuda_farm.core.shell import user_path
from cuda_farm.farm.account import aws_cause, is_transient
from cuda_farm.farm.default_farm import default_farm
from cuda_farm.farm.error_translation import as_farm_errors
from cuda_farm.farm.queue import Queue, queues_of
from cuda_farm.farm.target import Target, find_farm
from cuda_farm.jobs.events import Emit, Notice, ignore
from cuda_farm.jobs.history.delivery import from_store
from cuda_farm.jobs.history.farm_runs import home_of, unlisted_job
from cuda_farm.jobs.history.local_jobs import local_jobs
from cuda_farm.jobs.history.output_folders import RUNS
from cuda_farm.jobs.history.references import LOCAL_PREFIX, job_in, why_no_run
from cuda_farm.store.run import READS_AT_ONCE, Run, home_in, job_runs_in
from cuda_farm.store.tombstones import removed_in

NAMES_SUGGESTED = 3
_WHOLE_ID = f"job-[0-9a-f]{{32}}|{LOCAL_PREFIX}[0-9a-f]{{12}}"
_AWS_SETTINGS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_DEFAULT_REGION",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)


class NoSuchRun(FarmError):
    pass


class Named(NamedTuple):
    created_at: float
    reference: str  # its ID, or else its folder
    name: str


def may_have_farm(target: Target) -> bool:
    """With no AWS settings at all, looking for credentials would only wait for EC2's metadata."""
    return bool(
        target != Target()
        or target.has_config_file
        or any(map(os.environ.get, _AWS_SETTINGS))
        or default_farm()
        or target.account.session.available_profiles
    )


class Names:
    """It lists the runs once. With no `farm`, they are only this machine's.

    If the farm can't be asked, a run of this machine is taken with a warning, unless `is_strict`.
    """

    def __init__(
        self, farm: Target | None, emit: Emit = ignore, *, is_strict: bool = False
    ) -> None:
        self._farm, self._emit, self._is_strict = farm, emit, is_strict
        self._queue: Queue | None = None
        self._problem: FarmError | None = None

    def resolve(self, typed: str) -> str:
        word, path = typed.strip().lower(), user_path(typed)
        if os.path.isdir(path) and (job_in(path) or holds_run(path)):  # noqa: PTH112
            return typed
        if re.fullmatch(_WHOLE_ID, word):
            return word
        is_id = bool(re.fullmatch(f"(job-|{LOCAL_PREFIX})[0-9a-f]+", word))
        is_named_here = any(run.name == typed for run in self._here)
        if word.startswith(LOCAL_PREFIX) and not is_named_here and _starting(word, self._here):
            return word
        listed = [*self._here, *self._on_farm]
        if self._queue and (unlisted := unlisted_job(self._queue, typed)):
            listed.append(Named(*unlisted, typed))
        if found := _newest(typed, listed):
            self._warn_of_problem(typed)
            return found
        if not os.path.lexists(path) and (found := self._by_start(word, listed)):
            return found
        if found := _newest(typed, self._forgotten) or self._by_start(word, self._forgotten):
            return found
        if is_id:
            return word  # whoever opens it says why there is no such job
        if self._problem and is_transient(self._problem):
            raise self._problem
        raise NoSuchRun(self._refusal(typed, [*listed, *self._forgotten]))

    @cached_property
    def _here(self) -> list[Named]:
        return [Named(record.started, folder.id, record.name) for folder, record in local_jobs()]

    @cached_property
    def _on_farm(self) -> list[Named]:
        try:
            with as_farm_errors():
                if not (self._farm and may_have_farm(self._farm)):
                    return []
                is_found = "deployment" in vars(self._farm)
                queues = queues_of((self._farm if is_found else find_farm(self._farm)).deployment)
                jobs = [job for queue in queues for job in queue.jobs()]
        except FarmError as error:
            # Whoever has never signed in has no farm, whatever else is set.
            is_new = isinstance(aws_cause(error), NoCredentialsError) and not default_farm()
            self._problem = None if is_new and self._farm == Target() else error
            return []
        self._queue = next(queue for queue in queues if queue.name == "cuda")
        return [Named(job["createdAt"].timestamp(), job["jobId"], job["name"]) for job in jobs]

    @cached_property
    def _forgotten(self) -> list[Named]:
        """Those that only a folder under runs/, or the farm's bucket, still knows."""
        found = [
            Named((folder / SUMMARY).stat().st_mtime, str(folder), summary["name"])
            for folder in RUNS.glob("*")
            if (summary := load_summary(folder))
            and not summary["job_id"]
            and not removed_in(home_in(folder))
        ]
        try:
            with as_farm_errors():
                return found + (from_store(self._only_in_bucket) if self._queue else [])
        except FarmError as error:
            self._problem = error
            return found

    def _only_in_bucket(self) -> list[Named]:
        assert self._queue
        home = home_of(self._queue)

        def named(id: str) -> Named | None:
            run = Run.open(home, id)
            plan = run and run.plan()
            return Named(run.created_at, id, plan["job_name"] if plan else id) if run else None

        ids = set(job_runs_in(home, "job-")) - {run.reference for run in self._on_farm}
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            return list(filter(None, pool.map(named, sorted(ids))))

    def _by_start(self, word: str, runs: list[Named]) -> str | None:
        if len(ids := _starting(word, runs)) > 1:
            raise FarmError(f"{len(ids)} jobs start with {word}. Type more of the ID.")
        if ids:
            self._warn_of_problem(word)
        return ids[0] if ids else None

    def _warn_of_problem(self, typed: str) -> None:
        """An account with no farm in it is no problem, unless the user has named one."""
        if self._problem and (aws_cause(self._problem) or self._farm != Target()):
            doubt = f"The farm couldn't be asked whether it has a newer {typed}. {self._problem}"
            if self._is_strict:
                raise FarmError(f"{doubt} For this machine's run, give its ID or its folder.")
            self._emit(Notice(f"{doubt} Using this machine's run.", is_warning=True))

    def _refusal(self, typed: str, runs: list[Named]) -> str:
        names = {run.name.lower(): run.name for run in sorted(runs)}
        close = [names[n] for n in get_close_matches(typed.lower(), names, NAMES_SUGGESTED)]
        newest = list(dict.fromkeys(run.name for run in sorted(runs, reverse=True)))
        hint = "`cuda-farm status` lists jobs."
        if close:
            hint = f"Did you mean {' or '.join(map(repr, close))}?"
        elif newest:
            hint = f"The newest are named {', '.join(map(repr, newest[:NAMES_SUGGESTED]))}. {hint}"
        unasked = f"\nNo farm was searched. {self._problem}" if self._problem else ""
        return f"{typed}: {why_no_run(typed)} {hint}{unasked}"


def _newest(name: str, runs: list[Named]) -> str | None:
    found = max((run for run in runs if run.name == name), default=None)
    return found.reference if found else None


def _starting(word: str, runs: list[Named]) -> list[str]:
    if not re.fullmatch(f"(job-|{LOCAL_PREFIX})?[0-9a-f]+", word):
        return []
    starts = (word, f"job-{word}", LOCAL_PREFIX + word)
    ids = (run.reference for run in runs if re.fullmatch(_WHOLE_ID, run.reference))
    return [id for id in ids if id.startswith(starts)]
