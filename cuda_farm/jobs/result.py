"""What a job came to: its status, its metrics and its files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from cuda_farm.core.layout import REPORT
from cuda_farm.core.records import StepSummary, Summary, TrialSummary, load_summary
from cuda_farm.farm.job_state import final_status
from cuda_farm.jobs.ending import Ending, Phases
from cuda_farm.jobs.history.output_folders import Outputs
from cuda_farm.jobs.missing_library import environment_advice
from cuda_farm.jobs.status import Status, told_by_summary

PARTLY_DONE = 3
_EXIT_STATUSES: dict[Status, int] = {"succeeded": 0, "stopped": PARTLY_DONE, "partial": PARTLY_DONE}


@dataclass(frozen=True, kw_only=True)
class Result:
    """A job with work left is `stopped`, or `partial` if that is because some trials failed."""

    id: str
    status: Status
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)  # of the best trial
    trials: list[TrialSummary] = field(default_factory=list, repr=False)  # the best first
    steps: list[StepSummary] = field(default_factory=list, repr=False)  # of a pipeline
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

    @property
    def exit_status(self) -> int:
        """That of `cuda-farm run`."""
        return _EXIT_STATUSES.get(self.status, 1)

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
        summary: Summary | None = None,
    ) -> Self:
        """`summary` is for a job whose outputs weren't fetched."""
        summary = summary or (load_summary(output) if output else None)
        status = told_by_summary(final_status(ending.status), summary)
        reason, last_lines = ending.reason, ending.last_lines
        # The step that fails such a job only repeats its summary.
        if summary and summary["status"] == status and summary["reason"]:
            reason, last_lines = summary["reason"], []
        if summary and summary.get("command") and not advice:
            advice = environment_advice(reason, has_image=bool(summary.get("image")))
        has_work_left = _has_work_left(summary) if summary else not ending.succeeded
        return cls(
            id=job_id,
            status=status,
            reason=reason,
            metrics=summary["metrics"] if summary else {},
            trials=summary["trials"] if summary else [],
            steps=summary.get("steps", []) if summary else [],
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
            **({"steps": self.steps} if self.steps else {}),
            "output": self.output and str(self.output),
            "report": self.report and str(self.report),
            "seconds": self.time and vars(self.time),
            "resume": self.resume,
        }


def _has_work_left(summary: Summary) -> bool:
    if summary["status"] == "succeeded":  # a pruned trial has a checkpoint and a reason too
        return False
    return (
        "steps" in summary
        or summary["status"] == "partial"
        or any(
            trial["status"] == "stopped" or (trial.get("has_checkpoint") and trial["reason"])
            for trial in summary["trials"]
        )
    )
