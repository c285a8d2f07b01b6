"""Builds summary.json: the job's status, and its trials in their ranking."""

import re
from collections import Counter
from typing import Any

from cuda_farm.worker.console import counted
from cuda_farm.worker.layout import FORMAT
from cuda_farm.worker.program import Details
from cuda_farm.worker.results.gathering import Gathered
from cuda_farm.worker.results.verdict import judge
from cuda_farm.worker.sweep import typed

Summary = dict[str, Any]
Row = dict[str, Any]

_STATUS_ORDER = ("succeeded", "stopped", "failed")
_LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|latency|cost|(?<![a-z])(err|r?mse|mae|nll|ppl|[wc]er|fid|lpips)(?![a-z])"
)
_HIGHER_IS_BETTER = re.compile(
    r"acc|reward|return|score|psnr|ssim|auc|f1|iou|bleu|precision|recall"
)
_HELD_OUT = re.compile(r"val|eval|test")


def summarize(gathered: Gathered, details: dict[str, Details]) -> Summary:
    accounts, plan = gathered.accounts.values(), gathered.plan
    problem = next((each["problem"] for each in accounts if "problem" in each), "")
    out_of_time = any(each.get("out_of_time") for each in accounts)
    sweep = plan.get("sweep", {"trials": []})
    unrun = {"status": "failed", "reason": problem or "no task ran it"}
    if out_of_time:
        unrun = {"status": "stopped", "reason": "MaxHours passed before it started"}
    rows = [_row(trial, gathered.records.get(trial["key"], unrun)) for trial in sweep["trials"]]
    objective = _objective(rows, sweep.get("metric"), sweep.get("goal"))
    rows.sort(key=lambda row: _place(row, objective))

    counts = Counter(row["status"] for row in rows)
    status = "stopped" if counts["stopped"] else "succeeded" if counts["succeeded"] else "failed"
    best = rows[0] if status != "failed" else None
    usages = {n: each["usage"] for n, each in gathered.accounts.items() if "usage" in each}
    reasons = [each.gpu_unneeded for each in details.values()]
    gpu_unneeded = reasons[0] if reasons and all(reasons) else ""
    return {
        "format": FORMAT,
        "status": status,
        "reason": _reason(status, rows, problem),
        "job_id": plan["job_id"],
        "name": plan["job_name"],
        "command": plan.get("command", ""),
        "metrics": best["metrics"] if best else {},
        "best": best["name"] if best and best["metrics"] else None,
        "objective": objective,
        "verdict": [
            {"worker": worker} | vars(finding)
            for worker, usage in usages.items()
            if gathered.accounts[worker]["records"]
            for finding in judge(usage, trials=len(rows), gpu_unneeded=gpu_unneeded)
        ],
        "trials": rows,
    }


def _row(trial: dict[str, Any], record: dict[str, Any]) -> Row:
    own = {"name": trial["name"], "status": record["status"], "parameters": typed(trial["values"])}
    details = {name: value for name, value in record.items() if name not in ("run", "command")}
    return own | {"metrics": {}} | details


def _objective(rows: list[Row], metric: str | None, goal: str | None) -> dict[str, Any] | None:
    """The sweep file's choice, or else a guess from the metrics' names."""
    names = list(dict.fromkeys(name for row in rows for name in row["metrics"]))
    if metric:
        alike = [name for name in names if name.lower() == metric.lower()]
        metric = metric if metric in names or not alike else alike[0]
        return {"metric": metric, "goal": goal, "guessed": False, "reported": metric in names}
    if not names:
        return None

    def promise(name: str) -> tuple[bool, bool]:
        is_known = _LOWER_IS_BETTER.search(name.lower()) or _HIGHER_IS_BETTER.search(name.lower())
        return bool(is_known), bool(_HELD_OUT.search(name.lower()))

    metric = max(names, key=promise)
    goal = "minimize" if _LOWER_IS_BETTER.search(metric.lower()) else "maximize"
    return {"metric": metric, "goal": goal, "guessed": True, "reported": True}


def _place(row: Row, objective: dict[str, Any] | None) -> tuple[int, bool, float]:
    value = row["metrics"].get(objective["metric"]) if objective else None
    sign = 1 if objective and objective["goal"] == "minimize" else -1
    return _STATUS_ORDER.index(row["status"]), value is None, sign * (value or 0)


def _reason(status: str, rows: list[Row], problem: str) -> str:
    if status == "stopped":
        left = sum(row["status"] == "stopped" for row in rows)
        what = "the run" if len(rows) == 1 else counted(left, "trial")
        is_lost = any(r["status"] == "stopped" and r.get("has_checkpoint") is False for r in rows)
        warning = " With nothing in CHECKPOINT_DIR, a resumed trial starts over." if is_lost else ""
        return f"MaxHours passed with {what} unfinished.{warning}"
    if status == "succeeded":
        return ""
    if not rows or rows[0]["reason"] == problem:
        return problem
    if len(rows) == 1:
        return f"The run failed: {rows[0]['reason']}"
    return f"All {len(rows):,} trials failed. {rows[0]['name']}: {rows[0]['reason']}"
