"""Says why a job isn't running."""

from cuda_farm.config.host_script import DEFAULT_SCRIPT
from cuda_farm.config.names import OWN_QUEUE
from cuda_farm.farm.fleets import Fleet, Needs, explain_no_fit
from cuda_farm.farm.queue import Queue, Record, workers_of

BLOCKED_REASONS = {
    "BUDGET_THRESHOLD_REACHED": "the budget is spent. Raise budget.usd in farm.yaml",
    "NO_BUDGET_CONFIGURED": "the budget has expired or not begun. Change its dates in farm.yaml",
}
# A worker usually starts within minutes. The service never says that EC2 has none to give.
STARTING_MINUTES = 15


def why_blocked(queue: Record) -> str | None:
    if queue["status"] != "SCHEDULING_BLOCKED":
        return None
    reason = BLOCKED_REASONS.get(queue.get("blockedReason", ""))
    return f"{reason}, and run `cuda-farm up`." if reason else "the queue is stopped."


def why_waiting(queue: Queue, job_id: str, step: Record, *, minutes: float = 0) -> str:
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
    if queue.name == OWN_QUEUE:
        return _about_own_machines(queue, working)
    with_room = [f for f in working if _busy_workers(queue, f) < f.record["maxWorkerCount"]]
    if scaling := [fleet for fleet in with_room if fleet.market]:
        is_growing = all(f.record.get("autoScalingStatus") == "GROWING" for f in scaling)
        if is_growing and minutes >= STARTING_MINUTES:
            return _no_capacity(scaling, minutes)
        return f"Waiting: a worker is starting in {scaling[0].name}. That can take several minutes."
    if with_room:
        return (
            f"Waiting: {with_room[0].name} has no free worker, and the service starts none there."
        )
    sizes = "; ".join(f"{f.name} has max_workers {f.record['maxWorkerCount']}" for f in working)
    return f"Waiting: the fleet is full ({sizes}). The job starts when a worker is free."


def _about_own_machines(queue: Queue, fleets: list[Fleet]) -> str:
    names = " or ".join(fleet.name for fleet in fleets)
    states = [worker["status"] for f in fleets for worker in workers_of(queue.client, f.record)]
    if "IDLE" in states or "STARTED" in states:
        return f"Waiting: a machine of {names} is about to take it."
    if "RUNNING" in states:
        return f"Waiting: every machine of {names} that is online is busy."
    return (
        f"Waiting: no machine of {names} is online, as `cuda-farm machine list` shows. The job "
        "starts when one is. To use a cloud fleet instead, cancel it, and run it with --fleet."
    )


def _no_capacity(fleets: list[Fleet], minutes: float) -> str:
    wanted = "; ".join(f"{fleet.name} needs {fleet.hardware}, {fleet.market}" for fleet in fleets)
    waited = int(minutes // STARTING_MINUTES * STARTING_MINUTES)  # so that it is said only so often
    scripts = {fleet.record.get("hostConfiguration", {}).get("scriptBody", "") for fleet in fleets}
    has_script = bool(scripts - {"", DEFAULT_SCRIPT})  # ours can't fail
    return (
        f"Waiting: no worker has started in {waited} minutes, so the region is probably out of "
        f"these instances ({wanted}). List more chips under `gpus` in farm.yaml, or change "
        "`market`, and deploy. The job keeps its place."
        + (" A failing host script has the same effect; see the fleet's log." if has_script else "")
    )


def _busy_workers(queue: Queue, fleet: Fleet) -> int:
    if fleet.record["workerCount"] < fleet.record["maxWorkerCount"]:
        return 0
    return sum(worker["status"] == "RUNNING" for worker in workers_of(queue.client, fleet.record))
