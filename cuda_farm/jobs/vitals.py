"""How a running job is doing, as its tasks last said."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda_farm.core.console import duration, size_text
from cuda_farm.core.live_records import Beat
from cuda_farm.store.mailbox import beats
from cuda_farm.store.pipeline import step_runs_of
from cuda_farm.store.run import Run

# A task that has said nothing for this long was lost. It allows for a clock that is minutes off.
SILENT_SECONDS = 300
HEADINGS = ("Elapsed", "Last progress", "GPU", "CPU", "RAM")


class LiveTask(NamedTuple):
    run: Run
    worker: int
    beat: Beat
    start: str  # of its trials' names, which in a pipeline is STEP/


def live_tasks(run: Run) -> list[LiveTask]:
    runs = {f"{step}/": own for step, own in step_runs_of(run).items()} or {"": run}
    return [
        LiveTask(own, worker, beat, start)
        for start, own in runs.items()
        for worker, beat in beats(own).items()
    ]


def vitals_of(run: Run | None) -> list[dict[str, Any]]:
    """A row for each trial on each worker."""
    return [
        {"trial": task.start + name, "worker": task.worker, **vitals}
        for task in (live_tasks(run) if run else ())
        if time.time() - task.beat["at"] < SILENT_SECONDS
        for name, vitals in sorted(task.beat["trials"].items())
    ]


def totals(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Of the whole job. `quiet_seconds` is that of the trial that has been quiet for longest."""

    def known(key: str) -> list[Any]:
        return [row[key] for row in rows if row.get(key) is not None]

    # A program on several nodes gets on if any of them does.
    quiet = [min(r["quiet_seconds"] for r in rows if r["trial"] == name) for name in known("trial")]
    percents = known("gpu_percent")
    return {
        "quiet_seconds": max(quiet, default=None),
        "gpu_percent": round(sum(percents) / len(percents)) if percents else None,
        **{key: sum(known(key)) if known(key) else None for key in ("gpu_mib", "cores", "ram_mib")},
        "state": "held" if set(known("state")) == {"held"} else "running",
        "suspicion": next(iter(known("suspicion")), None),
    }


def cells(row: dict[str, Any]) -> tuple[str, ...]:
    """Under HEADINGS."""
    elapsed = duration(row["elapsed_seconds"])
    if row["state"] == "held" or row["quiet_seconds"] is None:
        return elapsed, "failed, and held" * (row["state"] == "held"), "", "", ""
    quiet = f"{duration(row['quiet_seconds'])} ago" if row["quiet_seconds"] else "now"
    gpu = [f"{row['gpu_percent']}%"] if row["gpu_percent"] is not None else []
    gpu += [size_text(row["gpu_mib"] << 20)] if row["gpu_mib"] else []
    quiet += ", may be hanging" * bool(row.get("suspicion"))
    return (
        elapsed,
        quiet,
        ", ".join(gpu),
        f"{row['cores']:.1f} cores",
        size_text(row["ram_mib"] << 20),
    )
