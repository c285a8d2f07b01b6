"""Tells of a trial that is stopped, hangs or is held: in the log, in its record and by mail."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

from cuda_farm.core.console import detail, duration, say
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.live_records import ProcessStack, TrialVitals
from cuda_farm.core.records import Stacks
from cuda_farm.report.stack_text import own_places, stacks_text
from cuda_farm.store.run import Run
from cuda_farm.worker.notify import send_word
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.watching.client_requests import OnShow

MAX_CHARACTERS = 2**14
# Of each kind, since all of a sweep's trials may hang alike.
MAILS_A_JOB = 3
HOLD_POLL_SECONDS = 0.1


class Alarms:
    """`keep` puts stacks in the trial's record."""

    def __init__(
        self, context: TaskContext, run: Run, name: str, keep: Callable[[Stacks], None], label: str
    ) -> None:
        self._context, self._run, self._name = context, run, name
        self._keep, self._label = keep, label

    def note(
        self, when: str, processes: Sequence[ProcessStack], *, is_detail: bool = False
    ) -> None:
        if text := stacks_text(processes)[:MAX_CHARACTERS]:
            self._keep(Stacks(when=when, at=round(time.time()), text=text))
            lines = f"Where it was when {when}:\n{text}".replace("\n", "\n  ").splitlines()
            said = "\n".join(self._label + line for line in lines)
            say(detail(said) if is_detail else said)

    def suspect(self, sign: str, processes: Sequence[ProcessStack]) -> None:
        said = f"It may be hanging, as {_with_places(sign, processes)}. It goes on."
        say(f"{self._label}Warning: {said}")
        self.note("it seemed to hang", processes)
        self._mail("stalled", said)

    def stall(self, sign: str, processes: Sequence[ProcessStack]) -> str:
        """Returns what the trial's record says of it."""
        reason = _with_places(sign.replace(" has ", " had ").replace(" have ", " had "), processes)
        said = f"It is being stopped, as {_with_places(sign, processes)}."
        say(self._label + said)
        self.note("it stalled", processes)
        self._mail("stalled", said)
        return reason

    def hold(self, reason: str, show: Callable[[Callable[[], TrialVitals]], OnShow]) -> None:
        """Only a task's first failure is held, or a broken sweep would pay for each trial's."""
        context, started = self._context, time.monotonic()
        seconds = 60 * context.spec.hold_minutes
        if not seconds or context.halt.reason or not context.hold.acquire(blocking=False):
            return

        def vitals() -> TrialVitals:
            held = round(time.monotonic() - started, 1)
            unused = TrialVitals(
                state="held",
                elapsed_seconds=held,
                quiet_seconds=held,
                cores=0,
                ram_mib=0,
                gpu_percent=None,
                gpu_mib=None,
            )
            return unused | {"hold_seconds_left": max(0, round(seconds - held, 1))}

        said = f"It failed, and is held for {duration(seconds)}: {reason.rstrip('.')}."
        trial = f" --trial {self._name}" if self._label else ""
        with context.desk.showing(self._name, shown := show(vitals)):
            say(
                f"{self._label}{said}\n{self._label}To look: cuda-farm exec {self._run.id}{trial} "
                f"-- COMMAND. To let it go: cuda-farm exec {self._run.id}{trial} --release"
            )
            self._mail("held", said)
            while time.monotonic() < started + seconds and not context.halt.reason:
                if shown.has_gone.wait(HOLD_POLL_SECONDS):
                    return

    def _mail(self, kind: Literal["stalled", "held"], text: str) -> None:
        with suppress(ServiceError):
            if self._context.is_on_farm and self._run.count(f"mails/{kind}") <= MAILS_A_JOB:
                send_word(kind, self._label + text)


def _with_places(sign: str, processes: Sequence[ProcessStack]) -> str:
    return f"{sign}, {places}" if (places := own_places(processes)) else sign
