"""What early stopping did: how many trials each rung stopped, and the time that this saved."""

from collections import Counter
from statistics import median

from cuda_farm.core.console import counted, duration
from cuda_farm.core.records import EarlyStopping, Rung, Summary, TrialSummary


def early_stopping_of(rows: list[TrialSummary]) -> EarlyStopping:
    pruned = [row for row in rows if row["status"] == "pruned"]
    reached = Counter(rung for row in rows for rung, _ in row.get("rungs", ()))
    behind = (row for row in pruned if row.get("rungs") and not row.get("diverged"))
    stopped = Counter(row["rungs"][-1][0] for row in behind)
    # The time of a resumed trial is only that of its last part.
    whole = [r["seconds"] for r in rows if r["status"] == "succeeded" and not r.get("resumed")]
    typical = median(whole) if whole else 0
    return EarlyStopping(
        rungs=[Rung(reports=n, reached=reached[n], pruned=stopped[n]) for n in sorted(reached)],
        seconds_run=round(sum(row.get("seconds", 0) for row in rows), 1),
        seconds_saved=round(sum(max(0, typical - row["seconds"]) for row in pruned), 1),
    )


def early_stopping_text(summary: Summary) -> str:
    if not (facts := summary.get("early_stop")):
        return ""
    pruned = sum(row["status"] == "pruned" for row in summary["trials"])
    if not pruned:
        return (
            ""
            if facts["rungs"]
            else "No trial has reported its objective often enough to be judged."
        )
    ended = f"Early stopping ended {counted(pruned, 'trial')}"
    if not (saved := facts["seconds_saved"]):
        return f"{ended}."
    whole = saved + facts["seconds_run"]
    return (
        f"{ended}, and saved about {duration(saved)} of {duration(whole)} "
        f"({saved / whole:.0%}) of the trials' time."
    )
