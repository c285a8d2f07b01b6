"""What a job reports on its way. The command renders these, and a program may listen to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class StepProgress:
    name: str
    status: str
    done: int
    total: int
    # The progress that running tasks report, summed, in tasks.
    under_way: float = 0
    noun: str = "tasks"  # or trials, for the step of the worker runtime that runs them
    failed: int = 0
    note: str = ""  # why a pipeline's step waits, or was skipped

    @property
    def is_done(self) -> bool:
        return self.status in ("SUCCEEDED", "REUSED")

    @property
    def percent(self) -> float:
        return min(100, 100 * (self.done + self.under_way) / max(self.total, 1))

    @property
    def summary(self) -> str:
        counts = f", {self.done} of {self.total} {self.noun}"
        counts += f", {self.failed} failed" if self.failed else ""
        # The service calls the trials' step a success whatever came of them.
        is_over = (self.status, self.noun) == ("SUCCEEDED", "trials")
        status = "ended" if is_over else self.status.lower().replace("_", " ")
        return status + (counts if self.total > 1 else "") + (self.note and f". {self.note}")


@dataclass(frozen=True)
class Notice:
    text: str
    is_warning: bool = False


class TimedLine(str):
    """A line of a log, which also knows when it was written."""

    __slots__ = ("at",)
    at: float

    @classmethod
    def of(cls, text: str, at: float) -> Self:
        line = cls(text)
        line.at = at
        return line


@dataclass(frozen=True)
class LogLines:
    source: str  # a worker, or this machine
    lines: Sequence[str]


@dataclass(frozen=True)
class Activity:
    """What the job is waiting for. None once there is nothing to tell."""

    text: str | None


@dataclass(frozen=True)
class TaskStatus:
    """The latest `openjd_status` of a task."""

    text: str


@dataclass(frozen=True)
class Progress:
    steps: Sequence[StepProgress]


@dataclass(frozen=True)
class Transfer:
    label: str
    percent: float
    message: str


Event = Notice | LogLines | Activity | TaskStatus | Progress | Transfer
Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    pass


def transfer_callback(emit: Emit, label: str) -> Callable[[Any], bool]:
    """For the deadline client's progress reports."""

    def report(update: Any) -> bool:
        if not update.progressMessage.startswith("No files"):
            emit(Transfer(label, update.progress, update.progressMessage))
        return True

    return report
