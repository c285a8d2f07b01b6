"""Looks inside a running job, through its store."""

import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cuda_farm.core.console import listed
from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.core.live_records import (
    MAX_EXEC_SECONDS,
    MAX_PROFILE_SECONDS,
    Reply,
    Request,
)
from cuda_farm.jobs.status import Status
from cuda_farm.jobs.vitals import LiveTask, live_tasks
from cuda_farm.report.stack_text import profile_text, stacks_text
from cuda_farm.spec.sweep import SINGLE_RUN
from cuda_farm.store.mailbox import Slot
from cuda_farm.store.run import Run

POLL_SECONDS = 0.25
# A task tells of a new trial within the first, and takes a request within the second.
SHOWS_SECONDS, TAKES_SECONDS = 4, 20
REPLY_SECONDS = 30  # more than the request's own time
WORKERS_AT_ONCE = 32


@dataclass(frozen=True)
class Stacks:
    """A row for each trial on each worker: `trial`, `worker` and `processes`."""

    trials: list[dict[str, Any]] = field(repr=False)
    seconds: float = 0  # for which they were sampled
    notes: list[str] = field(default_factory=list)  # on the workers that gave none

    def __str__(self) -> str:
        has_workers = len({row["worker"] for row in self.trials}) > 1
        parts = []
        for row in self.trials:
            text = (profile_text if self.seconds else stacks_text)(row["processes"])
            title = row["trial"] + f", on worker {row['worker']}" * has_workers
            is_alone = row["trial"] == SINGLE_RUN and not has_workers
            parts.append(text if is_alone else f"{title}:\n{text}".replace("\n", "\n  "))
        return "\n\n".join([*parts, *self.notes])


@dataclass(frozen=True)
class Executed:
    exit_status: int
    stdout: str = ""
    stderr: str = ""
    notes: list[str] = field(default_factory=list)  # as that it ran out of time


class Inside:
    """`title` names the job in messages. `open_run` gives None until a task has begun it."""

    def __init__(
        self, title: str, status: Callable[[], Status], open_run: Callable[[], Run | None]
    ) -> None:
        self._title, self._status, self._open_run = title, status, open_run

    def stacks(self, *, trial: str | None, seconds: float | None) -> Stacks:
        seconds = 0 if seconds is None else _checked("--seconds", seconds, MAX_PROFILE_SECONDS)
        running = self._running(trial)
        if all(task.beat["trials"][name]["state"] == "held" for task, name in running):
            raise FarmError(
                f"{self._title} has failed and is held, so no process is left. Use exec."
            )
        only = running[0][1] if len({task.start + name for task, name in running}) == 1 else None
        request = Request(kind="stack", trial=trial and only, seconds=seconds)
        tasks = {(task.start, task.worker): task for task, _ in running}.values()
        rows, problems = [], []
        with ThreadPoolExecutor(WORKERS_AT_ONCE) as pool:
            asked = [(task, pool.submit(self._ask, task, request)) for task in tasks]
        for task, answer in asked:
            try:
                found = answer.result().get("stacks") or answer.result().get("profiles") or {}
            except FarmError as error:
                problems.append(str(error))
                continue
            rows += [
                {"trial": task.start + name, "worker": task.worker, "processes": processes}
                for name, processes in found.items()
                if processes
            ]
        if not rows:
            raise FarmError(problems[0] if problems else f"{self._title}'s program has just ended.")
        return Stacks(rows, seconds, list(dict.fromkeys(problems)))

    def execute(
        self, command: str | Sequence[str], *, trial: str | None, timeout: float
    ) -> Executed:
        words = [command] if isinstance(command, str) else list(map(str, command))
        if not "".join(words[:1]).strip():
            raise FarmError("Give the command to run, as in: cuda-farm exec REF -- nvidia-smi")
        is_a_line = len(words) == 1 and shlex.quote(words[0]) != words[0]
        words = ["sh", "-c", *words] if is_a_line else words
        seconds = _checked("--timeout", timeout, MAX_EXEC_SECONDS)
        reply = self._ask_one(Request(kind="exec", trial=trial, seconds=seconds, command=words))
        texts = (reply.get("stdout", ""), reply.get("stderr", ""))
        return Executed(reply["exit_status"], *texts, reply.get("notes", []))

    def release(self, *, trial: str | None) -> None:
        self._ask_one(Request(kind="release", trial=trial, seconds=0))

    def _ask_one(self, request: Request) -> Reply:
        """The trial that is held or, without one, the only one that runs. On its first node."""
        found = self._running(request["trial"])
        found = [
            (t, name) for t, name in found if t.beat["trials"][name]["state"] == "held"
        ] or found
        if (names := sorted({task.start + name for task, name in found}))[1:]:
            raise FarmError(f"Choose one of its trials with --trial: {listed(names, 10)}.")
        task, name = found[0]
        return self._ask(task, request | {"trial": name})

    def _running(self, trial: str | None) -> list[tuple[LiveTask, str]]:
        """Each task with the name of each of its trials. `trial` may also be a step."""
        give_up_at = time.monotonic() + SHOWS_SECONDS
        while True:
            if (status := self._status()) == "pending":
                raise FarmError(f"{self._title} hasn't started: it is waiting for a worker.")
            if status != "running":
                raise FarmError(
                    f"{self._title} has ended, so there is nothing to look into. `show`, `logs` "
                    "and `get` have what it left. --hold-minutes keeps a failed run's worker."
                )
            tasks = live_tasks(run) if (run := self._open_run()) else []
            every = [(task, name) for task in tasks for name in task.beat["trials"]]
            names = sorted({task.start + name for task, name in every})
            if found := [(t, n) for t, n in every if trial in (None, t.start + n, t.start[:-1])]:
                return found
            if time.monotonic() > give_up_at:
                break
            time.sleep(4 * POLL_SECONDS)
        if names:
            raise FarmError(f"--trial {trial}: that isn't running. These are: {listed(names, 10)}.")
        raise FarmError(
            f"{self._title} has no program running: it hasn't started yet, is between two workers "
            "or is making its report. `logs` shows which. Only training jobs can be looked into."
        )

    def _ask(self, task: LiveTask, request: Request) -> Reply:
        from cuda_farm.config.request_key import private_key  # slow to import

        if not task.beat["key"]:
            raise FarmError(
                f"{self._title} takes no requests, as `cuda-farm run` didn't submit it."
            )
        slot = Slot.post(task.run, task.beat["session"], request, private_key(task.beat["key"]))
        try:
            reply = self._await(slot, task.worker, seconds=request["seconds"])
        except BaseException:
            with suppress(Unreachable):
                slot.withdraw()  # so that it isn't run later, with nobody waiting
            raise
        slot.forget()
        if "refusal" in reply:
            raise FarmError(reply["refusal"])
        return reply

    def _await(self, slot: Slot, worker: int, *, seconds: float) -> Reply:
        started, is_taken, check_at = time.monotonic(), False, 0.0
        while (waited := time.monotonic() - started) < TAKES_SECONDS + seconds + REPLY_SECONDS:
            time.sleep(POLL_SECONDS)
            with suppress(Unreachable):
                has_ended = waited > check_at and self._status() != "running"
                check_at += SHOWS_SECONDS * (waited > check_at)
                if (reply := slot.reply()) is not None:
                    return reply
                if has_ended:
                    raise FarmError(f"{self._title} ended before it could answer.")
                if waited > TAKES_SECONDS and not is_taken:
                    if slot.withdraw():
                        raise FarmError(
                            f"Worker {worker} doesn't answer, so nothing was run there."
                        )
                    is_taken = True
        raise FarmError(f"Worker {worker} took the request, and was lost before it answered.")


def _checked(option: str, seconds: float, most: float) -> float:
    if not (isinstance(seconds, int | float) and 0 < seconds <= most):
        raise FarmError(f"{option} {seconds!r}: give a number of seconds above 0, up to {most:,}.")
    return seconds
