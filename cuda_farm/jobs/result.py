"""What a job came to: its status, its metrics and its files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from cuda_farm.core.layout import REPORT
from cuda_farm.core.records import CutShort, Summary, TrialSummary, load_summary
from cuda_farm.jobs.ending import Ending, Phases
from cuda_farm.jobs.history.output_folders import Outputs

Status = Literal["pending", "running", "succeeded", "stopped", "failed", "cancelled"]
_BY_SERVICE_STATUS: dict[str, Status] = {"SUCCEEDED": "succeeded", "CANCELED": "cancelled"}


def final_status(service_status: str) -> Status:
    return _BY_SERVICE_STATUS.get(service_status, "failed")


def how_it_ended(status: Status) -> CutShort:
    """For the summary of a job that no worker reported on."""
    if status in ("pending", "running"):
        return ""
    return "cancelled" if status == "cancelled" else "cut short"


@dataclass(frozen=True, kw_only=True)
class Result:
    """A job that `max_hours` ended with work left to do is `stopped`, and hasn't succeeded."""

    id: str
    status: Status
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)  # of the best trial
    trials: list[TrialSummary] = field(default_factory=list, repr=False)  # the best first
    output: Path | None = None  # None if the bundle has no outputs
    report: Path | None = field(default=None, repr=False)
    outputs: list[Outputs] = field(default_factory=list, repr=False)  # each folder that got files
    time: Phases | None = field(default=None, repr=False)
    last_lines: list[str] = field(default_factory=list, repr=False)  # of a failed task's log
    resume: str | None = field(default=None, repr=False)  # what continues it, if work is left
    advice: str = field(default="", repr=False)

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeded"

    @classmethod
    def of(
        cls,
        job_id: str,
        ending: Ending,
        outputs: list[Outputs],
        *,
        output: Path | None,
        resumable_as: str | None,
        advice: str,
    ) -> Self:
        status, reason, last_lines = final_status(ending.status), ending.reason, ending.last_lines
        summary = load_summary(output) if output else None
        # The step that fails such a job only repeats its summary.
        repeated = {"succeeded": "stopped", "failed": "failed"}.get(status)
        if summary and summary["status"] == repeated and summary["reason"]:
            status, reason, last_lines = summary["status"], summary["reason"], []
        has_work_left = _has_work_left(summary) if summary else not ending.succeeded
        return cls(
            id=job_id,
            status=status,
            reason=reason,
            metrics=summary["metrics"] if summary else {},
            trials=summary["trials"] if summary else [],
            output=output,
            report=output / REPORT if output and summary and (output / REPORT).is_file() else None,
            outputs=outputs,
            time=ending.phases,
            last_lines=last_lines,
            resume=resumable_as if has_work_left else None,
            advice=advice,
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "reason": self.reason,
            "metrics": self.metrics,
            "trials": self.trials,
            "output": self.output and str(self.output),
            "report": self.report and str(self.report),
            "seconds": self.time and vars(self.time),
            "resume": self.resume,
        }


def _has_work_left(summary: Summary) -> bool:
    return any(
        trial["status"] == "stopped" or (trial.get("has_checkpoint") and trial["reason"])
        for trial in summary["trials"]
    )
