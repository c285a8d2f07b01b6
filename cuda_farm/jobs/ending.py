"""How a job's steps ended, in the service's terms, and where their time went."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from cuda_farm.core.console import duration
from cuda_farm.core.records import Summary

Interval = tuple[datetime, datetime]


@dataclass(frozen=True, kw_only=True)
class Phases:
    """Seconds on the clock. Time in which any task runs is work, however many run."""

    waiting: float
    environment: float
    work: float

    @classmethod
    def of(cls, whole: Interval, *, environment: list[Interval], work: list[Interval]) -> "Phases":
        busy, working = _covered([*environment, *work]), _covered(work)
        waiting = max(0, (whole[1] - whole[0]).total_seconds() - busy)
        return cls(waiting=waiting, environment=busy - working, work=working)

    def __str__(self) -> str:
        return ", ".join(f"{name} {duration(seconds)}" for name, seconds in vars(self).items())


@dataclass(frozen=True, kw_only=True)
class Ending:
    status: str
    phases: Phases
    reason: str = ""
    last_lines: list[str] = field(default_factory=list)

    @classmethod
    def of_summary(cls, summary: Summary | None) -> "Ending":
        """For a run that is known only by what it stored. An interrupted one has no summary."""
        status = "CANCELED"
        if summary and not summary.get("cut_short"):
            status = "FAILED" if summary["status"] in ("failed", "diverged") else "SUCCEEDED"
        work = sum(trial.get("seconds", 0) for trial in summary["trials"]) if summary else 0
        return cls(status=status, phases=Phases(waiting=0, environment=0, work=work))

    @property
    def succeeded(self) -> bool:
        return self.status == "SUCCEEDED"


def failure_reason(what: str, *, exit_code: int | None, message: str | None) -> str:
    code = f" with exit code {exit_code}" if exit_code else ""
    return f"{what} failed{code}" + (f": {message}" if message else ".")


def _covered(intervals: Iterable[Interval]) -> float:
    total, reached = 0.0, None
    for start, end in sorted(intervals):
        start = max(start, reached or start)
        if end > start:
            total, reached = total + (end - start).total_seconds(), end
    return total
