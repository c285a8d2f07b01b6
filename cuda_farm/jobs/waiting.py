"""Says why a job isn't running."""

from cuda_farm.aws import paged
from cuda_farm.jobs.fleets import Fleet, Needs, explain_no_fit
from cuda_farm.jobs.queue import Queue, Record

BLOCKED_REASONS = {
    "BUDGET_THRESHOLD_REACHED": "the budget is spent. Raise budget.usd in farm.yaml",
    "NO_BUDGET_CONFIGURED": "the budget has expired or not begun. Change its dates in farm.yaml",
}


def why_blocked(queue: Record) -> str | None:
    if queue["status"] != "SCHEDULING_BLOCKED":
        return None
    reason = BLOCKED_REASONS.get(queue.get("blockedReason", ""))
    return f"{reason}, and run `cuda-farm up`." if reason else "the queue is stopped."


def why_waiting(queue: Queue, job_id: str, step: Record) -> str:
    """About a step whose tasks are ready, or that was found to fit no fleet."""
    if step["taskRunStatus"] != "NOT_COMPATIBLE" and (reason := why_blocked(queue.describe())):
        return f"Waiting: {reason}"
    details = queue.client.get_step(**queue.ids, jobId=job_id, stepId=step["stepId"])
    needs, fleets = Needs.of(details.get("requiredCapabilities", {})), queue.fleets()
    fitting = [fleet for fleet in fleets if not fleet.shortfall(needs)]
    if not fitting:
        return explain_no_fit(step["name"], needs, fleets)
    if step["taskRunStatus"] == "NOT_COMPATIBLE":
        return f"No fleet fitted the step {step['name']} when it was submitted. Run it again."
    working = [fleet for fleet in fitting if fleet.record["status"] != "SUSPENDED"]
    if not working:
        return (
            f"Waiting: {fitting[0].name} is suspended. {fitting[0].record.get('statusMessage', '')}"
        )
    for fleet in working:
        if _busy_workers(queue, fleet) < fleet.record["maxWorkerCount"]:
            return f"Waiting: a worker is starting in {fleet.name}. That can take several minutes."
    sizes = "; ".join(f"{f.name} has max_workers {f.record['maxWorkerCount']}" for f in working)
    return f"Waiting: the fleet is full ({sizes}). The job starts when a worker is free."


def _busy_workers(queue: Queue, fleet: Fleet) -> int:
    if fleet.record["workerCount"] < fleet.record["maxWorkerCount"]:
        return 0
    ids = {"farmId": queue.ids["farmId"], "fleetId": fleet.record["fleetId"]}
    return sum(
        worker["status"] == "RUNNING" for worker in paged(queue.client, "list_workers", **ids)
    )
