"""Ranks runs as a sweep ranks its trials, and says who won and who didn't finish."""

from collections.abc import Iterator, Sequence
from typing import cast

from cuda_farm.core.console import listed
from cuda_farm.core.records import Summary, TrialSummary
from cuda_farm.jobs.history.overview import Overview
from cuda_farm.report.metric_names import same_metric
from cuda_farm.report.objective import competes, metrics_seen, ranked
from cuda_farm.report.wording import measure_text, number_text

_CHOOSE = "--minimize NAME or --maximize NAME chooses."


def standings_of(
    runs: Sequence[Overview], labels: Sequence[str], given: tuple[str, str] | None
) -> Summary:
    """Each run is one of its `trials`, under its label."""
    named = [aim for run in runs if (aim := run.objective) and not aim["guessed"]]
    aims = {(aim["metric"], aim["goal"]) for aim in named}
    metric, goal = given or (next(iter(aims)) if len(aims) == 1 else (None, None))
    uses_best = all(run.objective and run.objective.get("uses_best") for run in runs)
    rows = [_row(run, label, uses_best=uses_best) for run, label in zip(runs, labels, strict=True)]
    summary = ranked(cast(Summary, {"trials": rows}), metric, goal, uses_best=False)
    if uses_best and summary["objective"]:
        summary["objective"]["uses_best"] = True
    return summary


def outcome_lines(
    standings: Summary, runs: Sequence[Overview], labels: Sequence[str]
) -> Iterator[str]:
    yield _winner(standings)
    rows = {row["name"]: row for row in standings["trials"]}
    objective = standings["objective"]
    for run, label in zip(runs, labels, strict=True):
        row = rows[label]
        if row["status"] == "failed":
            yield f"{label} failed: {run.reason if run.trials[1:] else row['reason']}"
        elif row.get("diverged"):
            yield f"{label} diverged: {', '.join(row['not_finite'])} stopped being finite."
        elif run.trials[1:] and not run.best:
            yield f"{label} has no best trial. {run.ranking}"
        elif run.status != "succeeded":
            yield f"{label} is {run.status}. {run.reason}".strip()
        elif objective and not same_metric(objective["metric"], metrics_seen([row])):
            yield f"{label} reported no {objective['metric']}."


def _row(run: Overview, label: str, *, uses_best: bool) -> TrialSummary:
    row = TrialSummary(name=label, status="pending", reason=run.reason, parameters={}, metrics={})
    if run.status in ("failed", "diverged") and run.trials:
        return run.trials[0] | {"name": label, "parameters": {}}
    if not (run.best and run.summary):
        return row | {"status": "failed"} if run.status == "failed" else row
    row = run.trials[0] | {"name": label, "parameters": {}, "metrics": dict(run.metrics)}
    name = run.objective["metric"] if run.objective else ""
    if name in row.get("ranges", {}) and not uses_best:
        row["metrics"][name] = row["ranges"][name][-1]
    elif (groups := run.summary.get("groups")) and groups[0]["mean"] is not None:
        row["metrics"][name] = groups[0]["mean"]
        row["derived"] = row.get("derived", {}) | {
            name: f"the mean of {groups[0]['counted']} seeds"
        }
    return row


def _winner(standings: Summary) -> str:
    if rivals := standings.get("rivals"):
        winners = listed([f"{label} by {name}" for name, label in rivals.items()], 6)
        return f"The winner depends on the metric: {winners}. {_CHOOSE}"
    if not (objective := standings["objective"]):
        has_metrics = metrics_seen(standings["trials"])
        return (
            f"No winner, as no metric is the evident one. {_CHOOSE}"
            if has_metrics
            else "No winner, as no run has a metric."
        )
    name = objective["metric"]
    if not (rows := [row for row in standings["trials"] if competes(row, name)]):
        return f"No winner, as no run ended well with a {name}."
    lead = ", and no other run has a value that counts"
    if rows[0]["status"] != rows[-1]["status"] == "stopped":
        rows = [row for row in rows if row["status"] != "stopped"]
        lead = ", and a run that was stopped doesn't count"
    best, measure = rows[0]["metrics"][name], measure_text(objective, rows[0])
    if (tied := [row["name"] for row in rows if row["metrics"][name] == best])[1:]:
        return f"A tie: {', '.join(tied)} each have {number_text(best)}. Ranked by {measure}."
    if rows[1:]:
        second = rows[1]["metrics"][name]
        share = f" ({100 * abs(best - second) / abs(second):.3g}%)" if second else ""
        side = "below" if best < second else "above"
        lead = f". That is {number_text(abs(best - second))}{share} {side} {rows[1]['name']}"
    return f"Winner: {rows[0]['name']}, with {number_text(best)}{lead}. Ranked by {measure}."
