"""Builds summary.json: the job's status, and its trials in their ranking."""

import re
from collections import Counter
from typing import cast

from cuda_farm.core.console import counted
from cuda_farm.core.layout import FORMAT
from cuda_farm.core.own_program import Details
from cuda_farm.core.records import (
    Origin,
    PlannedSweep,
    PlannedTrial,
    RunStatus,
    Stamp,
    Summary,
    TrialOutcome,
    TrialRecord,
    TrialSummary,
    WorkerFinding,
)
from cuda_farm.report.collection import Collected
from cuda_farm.report.objective import ranked
from cuda_farm.report.rung_counts import early_stopping_of
from cuda_farm.report.verdict import judge
from cuda_farm.report.wording import given_to, value_text
from cuda_farm.spec.value_types import typed

START_UP = "Start-up"
_LIMITS = {"out_of_money": "the cost cap was reached", "out_of_time": "the time limit passed"}
_HASH = re.compile(r"(?=.{7})\d+e\d+")


def build_summary(collected: Collected, details: dict[str, Details]) -> Summary:
    tasks, plan = collected.tasks.values(), collected.plan
    problem = next((each["problem"] for each in tasks if "problem" in each), "")
    limit = next((text for key, text in _LIMITS.items() if any(t.get(key) for t in tasks)), "")
    sweep = plan.get("sweep") or PlannedSweep(trials=[], metric=None, goal=None)
    unrun: TrialOutcome = {"status": "failed", "reason": problem or "no task ran it"}
    if limit:
        unrun = {"status": "stopped", "reason": f"{limit} before it started"}
    fault = next((each["host_fault"] for each in tasks if "host_fault" in each), "")
    cut_short = plan.get("cut_short", "") and f"was {plan['cut_short']}"
    if fault or cut_short:
        unrun = {"status": "stopped", "reason": f"the job {cut_short or 'ended'} before it started"}
    if plan.get("is_live"):
        unrun = {"status": "pending", "reason": ""}
    unrun["restarts"] = []
    rows = [
        _row(trial, collected.records.get(trial["key"], unrun), details.get(trial["name"]), sweep)
        for trial in sweep["trials"]
    ]
    _tell_texts_apart(rows)
    status = _status(rows)
    reason = _reason(status, rows, problem, cause=f"The job {cut_short}" if cut_short else limit)
    if plan.get("is_live"):
        status, reason = "running", ""
    if fault:
        status, reason = "failed", fault
    usages = {n: each["usage"] for n, each in collected.tasks.items() if "usage" in each}
    reasons = [each.gpu_unneeded for each in details.values()]
    gpu_unneeded = reasons[0] if reasons and all(reasons) else ""
    summary: Summary = {
        "format": FORMAT,
        "status": status,
        "reason": reason,
        "job_id": plan["job_id"],
        "name": plan["job_name"],
        "command": plan.get("command", ""),
        "metrics": {},
        "best": None,
        "objective": None,
        "verdict": [
            cast(WorkerFinding, {"worker": worker} | vars(finding))
            for worker, usage in usages.items()
            if collected.tasks[worker].get("records") or collected.tasks[worker].get("is_follower")
            for finding in judge(usage, trials=len(rows), gpu_unneeded=gpu_unneeded)
        ],
        "trials": rows,
        "files": [],
    }
    if cut_short:
        summary["cut_short"] = plan["cut_short"]
    summary.update(cast(Summary, max((each.get("origin", Origin()) for each in tasks), key=len)))
    summary = ranked(
        summary, sweep["metric"], sweep["goal"], uses_best=sweep.get("uses_best", False)
    )
    if status == "succeeded" and all(row.get("diverged") for row in summary["trials"]):
        who, names = "Every trial" if rows[1:] else "It", summary["trials"][0]["not_finite"]
        summary["status"] = "diverged"
        summary["reason"] = f"{who} diverged: {', '.join(names)} stopped being finite."
    if sweep.get("stops_early"):
        summary["early_stop"] = early_stopping_of(summary["trials"])
    if summary["best"] in details and (best := summary["trials"][0]).get("time"):
        summary["time"] = details[best["name"]].earlier_steps | best["time"]
    return summary


def _row(
    trial: PlannedTrial, record: TrialOutcome, details: Details | None, sweep: PlannedSweep
) -> TrialSummary:
    values = cast(TrialRecord, record).get("drawn", trial["values"])
    own = {"name": trial["name"], "status": record["status"], "parameters": typed(values)}
    unneeded = {"drawn", *Stamp.__annotations__, *(() if sweep.get("uses_best") else ["ranges"])}
    rest = {name: value for name, value in record.items() if name not in unneeded}
    row = cast(TrialSummary, own | {"metrics": {}} | rest)
    # W&B's agent passes a number in Python's own form, and we pass what was typed.
    texts = {} if sweep.get("is_typed") else {n: v for n, v in values.items() if isinstance(v, str)}
    if given := {n: text for n, text in texts.items() if text != value_text(row["parameters"][n])}:
        row["as_given"] = given
    parts = (
        {part: round(seconds, 2) for part, seconds in details.seconds.items()} if details else {}
    )
    if parts and (rest_of_it := row.get("seconds", 0) - sum(parts.values())) >= 0:
        row["time"] = {START_UP: round(rest_of_it, 2)} | parts
    return row


def _tell_texts_apart(rows: list[TrialSummary]) -> None:
    """Versions such as 3.1 and 3.10, and hashes such as 1234e56, only look like numbers."""
    for name in {name for row in rows for name in row.get("as_given", ())}:
        having = [row for row in rows if name in row["parameters"]]
        pairs = {(repr(row["parameters"][name]), given_to(row)[name]) for row in having}
        is_a_hash = any(_HASH.fullmatch(text) for _, text in pairs)
        if is_a_hash or len({number for number, _ in pairs}) < len(pairs):
            for row in having:
                row["parameters"][name] = given_to(row)[name]


def _status(rows: list[TrialSummary]) -> RunStatus:
    counts = Counter(row["status"] for row in rows)
    if counts["stopped"]:
        return "stopped"
    if counts["failed"] and (counts["succeeded"] or counts["pruned"]):
        return "partial"
    return "succeeded" if counts["succeeded"] else "failed"


def _reason(status: str, rows: list[TrialSummary], problem: str, *, cause: str) -> str:
    if status == "stopped":
        left = sum(row["status"] == "stopped" for row in rows)
        what = "the run" if len(rows) == 1 else counted(left, "trial")
        is_lost = any(r["status"] == "stopped" and r.get("has_checkpoint") is False for r in rows)
        warning = " With no checkpoint so far, a resumed trial starts over." if is_lost else ""
        cause = cause or next(row["reason"] for row in rows if row["status"] == "stopped")
        return f"{cause[:1].upper()}{cause[1:]} with {what} unfinished.{warning}"
    if status == "succeeded":
        return ""
    if status == "partial":
        failed = [row for row in rows if row["status"] == "failed"]
        counts = f"{len(failed):,} of {len(rows):,} trials failed"
        if not any(row["status"] == "succeeded" for row in rows):
            counts = f"No trial ran to its end: {counts}, and the others were stopped early"
        return f"{counts}. {failed[0]['name']}: {failed[0]['reason']}"
    if not rows or rows[0]["reason"] == problem:
        return problem
    if rows[0]["status"] == "pruned":
        counts = f"{len(rows):,} were stopped early"
        return f"No trial ran to its end: {counts}. {rows[0]['name']}: {rows[0]['reason']}"
    if len(rows) == 1:
        return f"The run failed: {rows[0]['reason']}"
    return f"All {len(rows):,} trials failed. {rows[0]['name']}: {rows[0]['reason']}"
