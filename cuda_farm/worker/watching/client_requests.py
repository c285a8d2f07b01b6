"""Tells clients what a task's trials are doing, and answers the submitter's requests."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cuda_farm.core.background import alongside
from cuda_farm.core.console import say
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.layout import FORMAT
from cuda_farm.core.live_records import Beat, Reply, Request, TrialVitals
from cuda_farm.store.mailbox import Slot, write_beat
from cuda_farm.store.retry import with_retries
from cuda_farm.store.run import Run
from cuda_farm.worker.execution.activity import short_command
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.watching.commands import run_command
from cuda_farm.worker.watching.profiles import profile
from cuda_farm.worker.watching.stacks import SECONDS, StackReader

# A look at S3 costs a twelfth of what a write does, and a look at a folder nothing.
POLL_SECONDS, LOCAL_POLL_SECONDS = 3, 0.5
BEAT_SECONDS = 15
ANSWER_SECONDS, CLOSING_SECONDS = 20, 3
FORGED = "The request isn't signed by the job's submitter, or was made for another time."


@dataclass(frozen=True, kw_only=True)
class OnShow:
    """A trial that runs or, with no `tree`, is held."""

    vitals: Callable[[], TrialVitals]
    # Gives a command's words, variables and folder, for running it as the trial's program is run.
    beside: Callable[[list[str]], tuple[list[str], dict[str, str], Path]]
    reader: StackReader
    secrets: Sequence[str]
    tree: ProcessTree | None = None
    has_gone: threading.Event = field(default_factory=threading.Event)


class Desk:
    """With no public `key`, as for a job that the plain client submitted, it takes no requests."""

    def __init__(self, run: Run, scratch: Path, *, worker: int, key: str, is_on_farm: bool) -> None:
        self._run, self._scratch, self._worker, self._key = run, scratch, worker, key
        self._poll_seconds = POLL_SECONDS if is_on_farm else LOCAL_POLL_SECONDS
        self._session, self._answered = uuid.uuid4().hex, 0
        self._trials: dict[str, OnShow] = {}
        self._answering: list[threading.Thread] = []
        self._has_refused = False

    def open(self) -> AbstractContextManager[None]:
        return alongside(self._serve, wait_seconds=CLOSING_SECONDS)

    @contextmanager
    def showing(self, name: str, trial: OnShow) -> Iterator[None]:
        self._trials[name] = trial
        try:
            yield
        finally:
            del self._trials[name]
            trial.has_gone.set()

    def _serve(self, done: threading.Event) -> None:
        started, beat_at, shown = time.monotonic(), 0.0, dict[str, OnShow]()
        while not done.is_set():
            with suppress(ServiceError, OSError):  # the next round tries again
                if (now := time.monotonic()) >= beat_at or shown != self._trials:
                    self._beat(trials := dict(self._trials), has_ended=False)
                    # Sooner after a change, when a user is most likely to be looking.
                    started, shown = started if shown == trials else now, trials
                    beat_at = now + min(BEAT_SECONDS, now - started)
                while self._key and self._take_next():
                    pass
            done.wait(self._poll_seconds)
        with suppress(ServiceError, OSError):
            for thread in self._answering:
                thread.join(CLOSING_SECONDS / 2)
            self._beat({}, has_ended=True)

    def _beat(self, trials: dict[str, OnShow], *, has_ended: bool) -> None:
        beat = Beat(
            format=FORMAT,
            session=self._session,
            key=self._key,
            at=time.time(),
            has_ended=has_ended,
            trials={name: trial.vitals() for name, trial in trials.items()},
        )
        write_beat(self._run, self._worker, beat)

    def _take_next(self) -> bool:
        slot = Slot(self._run, self._session, self._answered + 1)
        if (letter := slot.letter()) is None:
            return False
        is_wanted = slot.take()
        self._answered += 1
        if not (request := slot.verified(letter, self._key)):
            if is_wanted and not self._has_refused:
                self._has_refused = True
                say(f"Warning: a request to this job was refused. {FORGED}")
            slot.answer(Reply(refusal=FORGED))
            return False  # so that a flood of them costs no more than the usual polling
        if is_wanted:
            thread = threading.Thread(target=self._answer, args=(slot, request), daemon=True)
            self._answering = [*filter(threading.Thread.is_alive, self._answering), thread]
            thread.start()
        return True

    def _answer(self, slot: Slot, request: Request) -> None:
        try:
            reply = self._reply_to(request)
        except Exception as error:
            reply = Reply(refusal=f"The worker couldn't do that: {type(error).__name__}.")
        until = time.monotonic() + ANSWER_SECONDS
        with suppress(ServiceError, OSError):
            with_retries(
                lambda: slot.answer(reply), what="a reply", until=lambda: time.monotonic() > until
            )

    def _reply_to(self, request: Request) -> Reply:
        trials = {n: t for n, t in dict(self._trials).items() if request["trial"] in (None, n)}
        if request["kind"] == "stack":
            return _stacks(trials, seconds=request["seconds"])
        for name, trial in trials.items():
            if request["kind"] == "release":
                if trial.tree:
                    return Reply(refusal=f"The trial {name} isn't held. `cancel` stops a job.")
                trial.has_gone.set()
                return Reply()
            words = request["command"]
            line = " ".join(words[2:] if words[:2] == ["sh", "-c"] else words)
            say(f"Running `{short_command(line, trial.secrets)}` for cuda-farm exec.")
            return run_command(
                *trial.beside(words),
                seconds=request["seconds"],
                secrets=trial.secrets,
                scratch=self._scratch,
                must_end=trial.has_gone.is_set,
            )
        return Reply(refusal=f"The trial {request['trial']} has just ended.")


def _stacks(trials: dict[str, OnShow], *, seconds: float) -> Reply:
    running = [(name, trial, trial.tree) for name, trial in trials.items() if trial.tree]
    with ThreadPoolExecutor(max(1, len(running))) as pool:
        if not seconds:
            stacks = {
                n: pool.submit(t.reader.read, tree.members(), seconds=SECONDS)
                for n, t, tree in running
            }
            return Reply(stacks={name: found.result() for name, found in stacks.items()})
        profiles = {
            name: pool.submit(profile, tree, t.reader, seconds=seconds, must_end=t.has_gone.is_set)
            for name, t, tree in running
        }
        return Reply(profiles={name: found.result() for name, found in profiles.items()})
