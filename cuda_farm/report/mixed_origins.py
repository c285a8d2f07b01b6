"""Says which of a run's results didn't come wholly from the code and the data that it names."""

from collections.abc import Sequence

from cuda_farm.core.records import TrialSummary


def lineage_text(trials: Sequence[TrialSummary]) -> str:
    rows = [row for row in trials if "began_at" in row]
    if not rows:
        return ""
    who = rows[0]["name"] + (f" and {len(rows) - 1:,} more" if rows[1:] else "")
    commits = sorted({row["began_at"][:12] for row in rows} - {""})
    when = "before a change to the code, data or settings"
    if any(row["began_at"] for row in rows):
        when += f", at commit {', '.join(commits)}"
    elif not any(row.get("resumed") for row in rows):
        when = "under an earlier release, which didn't record its code"
    if len(trials) == 1:
        return f"Its training began {when}."
    return f"{who} began {when}. For a ranking of new work alone, run it without --resume."
