"""Builds a pipeline's summary.json from those of its steps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from cuda_farm.core.console import counted, duration
from cuda_farm.core.layout import FORMAT
from cuda_farm.core.records import (
    CutShort,
    PlannedStep,
    PlannedSweep,
    RunStatus,
    StepSummary,
    Summary,
    TaskRecord,
    TrialSummary,
)
from cuda_farm.report.collection import Collected
from cuda_farm.report.summary import build_summary
from cuda_farm.store.finished_steps import DoneTrial
from cuda_farm.store.run import job_of

# The first that any step has is the pipeline's.
_STATUSES: tuple[RunStatus, ...] = ("running", "failed", "diverged", "stopped", "partial")
_IN_WORDS = {"stopped": "was stopped", "skipped": "was skipped", "partial": "has failed trials"}


class BegunStep(NamedTuple):
    collected: Collected
    summary: Summary


def pipeline_summary(plan: TaskRecord, begun: Mapping[str, BegunStep], how: CutShort) -> Summary:
    rows: dict[str, StepSummary] = {}
    for step in plan["steps"]:
        rows[step["name"]] = _row(step, begun.get(step["name"]), rows, how)
    statuses = {"running" if r["status"] == "pending" else r["status"] for r in rows.values()}
    status: RunStatus = next((each for each in _STATUSES if each in statuses), "succeeded")
    causes = (f"Step {n}: {r['reason']}" for n, r in rows.items() if r["status"] == status)
    summary: Summary = {
        "format": FORMAT,
        "status": status,
        "reason": "" if status in ("running", "succeeded") else "\n".join(causes),
        "job_id": plan["job_id"],
        "name": plan["job_name"],
        "command": "",
        "metrics": {name: v for row in rows.values() for name, v in row["metrics"].items()},
        "best": None,
        "objective": None,
        "verdict": [],
        "trials": [
            trial | {"name": f"{step}/{trial['name']}"}
            for step in rows
            if step in begun
            for trial in begun[step].summary["trials"]
        ],
        "files": [],
        "steps": list(rows.values()),
        "settings": {},
    }
    summary.update(cast(Summary, plan.get("origin", {})))
    if how and any(row["reason"].startswith(f"The job was {how}") for row in rows.values()):
        summary["cut_short"] = how
    return summary


def best_among(done: Sequence[DoneTrial], sweep: PlannedSweep) -> str | None:
    plan = TaskRecord(format=FORMAT, run="", job_id=None, job_name="", sweep=sweep)
    records = {trial.planned["key"]: trial.state["result"] for trial in done}
    return build_summary(Collected(tasks={1: plan}, plan=plan, records=records), {})["best"]


def why_it_waits(needs: list[StepSummary]) -> tuple[bool, str]:
    """Whether a step with those needs will never run, and why it hasn't. Empty if it may."""
    unmet = [each for each in needs if each["status"] != "succeeded"]
    for each in (each for each in unmet if each["status"] not in ("running", "pending")):
        how = _IN_WORDS.get(each["status"], each["status"])
        return True, f"It needs {each['name']}, which {how}."
    return False, f"It waits for {' and '.join(each['name'] for each in unmet)}." * bool(unmet)


def trials_that_ran(steps: list[StepSummary], trials: list[TrialSummary]) -> list[TrialSummary]:
    """Less those of reused steps, whose restarts were another job's."""
    reused = tuple(f"{step['name']}/" for step in steps if step["reused"])
    return [trial for trial in trials if not trial["name"].startswith(reused)]


def outcome_of(row: StepSummary) -> str:
    """One word."""
    return "reused" if row["reused"] else "waiting" if row["status"] == "pending" else row["status"]


def note_on(row: StepSummary) -> str:
    trials = counted(row["trials"], "trial") if row["trials"] > 1 else ""
    if row["reused"]:
        return ", ".join(filter(None, [f"from {row['reused_from']}", trials]))
    earlier = f"some reused from {row['reused_from']}" if row["reused_from"] else ""
    took = duration(row["seconds"]) if row["status"] != "pending" else ""
    return row["reason"] or ", ".join(filter(None, [trials, earlier, took]))


def _row(
    step: PlannedStep, begun: BegunStep | None, before: Mapping[str, StepSummary], how: CutShort
) -> StepSummary:
    row = StepSummary(
        name=step["name"],
        status="pending",
        reused=False,
        reason="",
        needs=step["needs"],
        reused_from=None,
        trials=step["trials"],
        seconds=0,
        best=None,
        metrics={},
    )
    if not begun:
        is_skipped, why = why_it_waits([before[name] for name in step["needs"]])
        if is_skipped:
            return row | {"status": "skipped", "reason": why}
        if how:
            why = f"The job was {how} before its program started."
            more = " `logs --step` may say why." if how == "cut short" else ""
            return row | {"status": "stopped", "reason": why + more}
        return row | {"reason": why or "It waits for a worker."}
    (collected, summary), own = begun, begun.collected.plan["run"]
    runs = [record["run"] for record in collected.records.values() if record["run"]]
    earlier = [job_of(run) for run in runs if run != own]
    return row | {
        "status": summary["status"],
        "reason": summary["reason"],
        "reused": len(earlier) == step["trials"] and summary["status"] == "succeeded",
        "reused_from": next(iter(earlier), None),
        "seconds": round(sum(trial.get("seconds", 0) for trial in summary["trials"]), 2),
        "best": summary["best"],
        "metrics": summary["metrics"],
    }
