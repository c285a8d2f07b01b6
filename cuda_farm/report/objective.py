"""Chooses the metric that trials are ranked by, and ranks them."""

from collections.abc import Collection, Iterable, Sequence
from typing import cast

from cuda_farm.core.records import (
    BY_METRIC,
    MetricFacts,
    Objective,
    SeedGroup,
    Summary,
    TrialRecord,
    TrialSummary,
)
from cuda_farm.report.metric_names import (
    NO_SPLIT,
    goal_of,
    is_a_loss,
    is_a_return,
    likely_goal_of,
    same_metric,
    split_of,
    words_of,
)
from cuda_farm.report.seed_groups import seed_groups

_STATUS_ORDER = {"succeeded": 0, "running": 0, "stopped": 1, "pruned": 2, "pending": 3, "failed": 4}


def metrics_seen(rows: Iterable[TrialSummary]) -> list[str]:
    names = (name for row in rows for name in (*row["metrics"], *row.get("not_finite", ())))
    return list(dict.fromkeys(names))


def in_order_of_interest(names: Iterable[str], objective: Objective | None) -> list[str]:
    """The objective, then well-known names, with those of held-out data first and timings last."""
    chosen = objective["metric"] if objective else None

    def place(name: str) -> tuple[bool, bool, bool, int]:
        is_timing = name.endswith(("runtime", "samples_per_second", "_steps_per_second"))
        return name != chosen, not goal_of(name), is_timing, -split_of(name)

    return sorted(names, key=place)


def likely_objectives(names: Iterable[str], stated: Collection[str] = ()) -> list[str]:
    """Those that are equally likely: final values first, then returns, then held-out data."""
    known = [name for name in names if likely_goal_of(name)]
    if not all(map(goal_of, known)):  # beside a held-out set's, a bare loss is that of training
        known = [n for n in known if split_of(n) > NO_SPLIT or not is_a_loss(n)]

    def preference(name: str) -> tuple[bool, bool, int]:
        return name in stated, is_a_return(name), split_of(name) if goal_of(name) else NO_SPLIT

    top = max(map(preference, known), default=None)
    likely = {words_of(name): name for name in reversed(known) if preference(name) == top}
    return sorted(likely.values(), key=known.index)


def ranked(summary: Summary, metric: str | None, goal: str | None, *, uses_best: bool) -> Summary:
    """With no `metric`, by a guess, unless another guess would give another winner.

    The best trial's files stay those that were copied.
    """
    rows, names = summary["trials"], metrics_seen(summary["trials"])
    if metric:
        found = same_metric(metric, names)
        given = Objective(metric=found or metric, goal=goal, guessed=False, reported=bool(found))
        return _ranked_by(summary, given, uses_best=uses_best)
    likely = likely_objectives(names, {name for row in rows for name in row.get("stated", ())})
    guesses = (
        Objective(metric=n, goal=likely_goal_of(n), guessed=True, reported=True) for n in likely
    )
    rankings = [_ranked_by(summary, guess, uses_best=uses_best) for guess in guesses]
    decided = {name: each for name, each in zip(likely, rankings, strict=True) if each["best"]}
    for ranking in decided.values():
        if all(_agree(ranking, other, name) for name, other in decided.items()):
            return ranking
    if rankings and not decided:
        return rankings[0]
    unranked = _ranked_by(summary, None, uses_best=False)
    rivals = {name: each["best"] or "" for name, each in decided.items()}
    return unranked | {"rivals": rivals} if rivals else unranked


def _agree(ranking: Summary, other: Summary, name: str) -> bool:
    """Whether the winner of one is as good as any by the other's metric, as in a tie."""
    winner = next(row for row in other["trials"] if row["name"] == ranking["best"])
    return winner["metrics"].get(name) == other["metrics"].get(name)


def final_value(
    record: TrialRecord, metric: str, goal: str | None, *, uses_best: bool
) -> float | None:
    """The objective of a trial that ran to its end, and didn't diverge."""
    name = same_metric(metric, record["metrics"])
    if name is None or record["status"] != "succeeded" or has_diverged(record, name):
        return None
    if uses_best and name in record.get("ranges", {}):
        return record["ranges"][name][goal == "maximize"]
    return record["metrics"][name]


def has_diverged(outcome: MetricFacts, metric: str) -> bool:
    broken = outcome.get("not_finite", {})
    return metric in broken or any(map(is_a_loss, broken))


def competes(row: TrialSummary, metric: str) -> bool:
    is_out = row["status"] in ("failed", "pruned") or row.get("diverged")
    return metric in row["metrics"] and not is_out


def _ranked_by(summary: Summary, objective: Objective | None, *, uses_best: bool) -> Summary:
    if objective and uses_best:
        objective["uses_best"] = True
    is_alone, metric = len(summary["trials"]) == 1, objective["metric"] if objective else ""
    rows = [
        _judged(_spelled(row, metric), objective, is_alone=is_alone) for row in summary["trials"]
    ]
    rows.sort(key=lambda row: (*_place(row, objective), row["name"]))
    values = {row["name"]: row["metrics"][metric] for row in rows if competes(row, metric)}
    groups = seed_groups(rows, values, sign=_sign(objective)) if values else []
    rows = _by_group(rows, groups, values)
    best = rows[0] if is_alone or values else None
    result: Summary = {
        **summary,
        "metrics": best["metrics"] if best else {},
        "best": best["name"] if best else None,
        "objective": objective,
        "trials": rows,
        "groups": groups,
    }
    result.pop("rivals", None)
    if not groups:
        del result["groups"]
    return result


def _by_group(
    rows: list[TrialSummary], groups: Sequence[SeedGroup], competing: Collection[str]
) -> list[TrialSummary]:
    places = {name: place for place, group in enumerate(groups) for name in group["trials"]}
    last = len(groups)
    return sorted(
        rows, key=lambda r: places.get(r["name"], 0) if r["name"] in competing else last + 1
    )


def _spelled(row: TrialSummary, metric: str) -> TrialSummary:
    """One trial may log as `val/loss` what another logs as `val_loss`."""
    if (own := same_metric(metric, metrics_seen([row]))) in (None, metric):
        return row
    renamed = {
        key: {metric if name == own else name: value for name, value in facts.items()}
        for key, facts in row.items()
        if key in BY_METRIC and isinstance(facts, dict)
    }
    return cast(TrialSummary, {**row, **renamed})


def _judged(row: TrialSummary, objective: Objective | None, *, is_alone: bool) -> TrialSummary:
    metric, metrics = objective["metric"] if objective else "", dict(row["metrics"])
    if objective and objective.get("uses_best"):
        for name, (lowest, highest, last) in row.get("ranges", {}).items():
            if name == metric:
                metrics[name] = lowest if objective["goal"] == "minimize" else highest
            elif name in metrics:
                metrics[name] = last
    judged = row | {"metrics": metrics}
    judged.pop("diverged", None)
    # A mean reward or a precision is NaN where there was nothing to count.
    if is_alone and objective and objective["guessed"] and objective["goal"] == "maximize":
        metric = ""
    return judged | {"diverged": True} if has_diverged(row, metric) else judged


def _sign(objective: Objective | None) -> int:
    return 1 if objective and objective["goal"] == "minimize" else -1


def _place(row: TrialSummary, objective: Objective | None) -> tuple[bool, bool, int, int, float]:
    value = row["metrics"].get(objective["metric"]) if objective else None
    is_out = value is None or row.get("diverged", False)
    status = row["status"]
    rungs = len(row.get("rungs", ())) if status == "pruned" else 0
    return (
        status == "failed",
        is_out,
        _STATUS_ORDER[status],
        -rungs,
        _sign(objective) * (value or 0),
    )
