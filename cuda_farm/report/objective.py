"""Chooses the metric that trials are ranked by, and ranks them."""

import functools
import re
from collections.abc import Iterable

from cuda_farm.core.records import MetricFacts, Objective, Summary, TrialRecord, TrialSummary

_RETURNS = {"reward", "return", "rew", "episodic_return", "cumulative_reward", "rewards", "returns"}
_HIGHER = _RETURNS | {
    *("acc", "accuracy", "score", "f1", "f1_score", "auc", "auroc", "roc_auc", "iou", "miou"),
    *("dice", "map", "map50_95", "bleu", "rougel", "exact_match", "psnr", "ssim", "r2"),
    *("precision", "recall", "success_rate"),
}
_LOWER = {
    *("loss", "error", "err", "error_rate", "perplexity", "ppl", "nll", "bpc", "bpb"),
    *("mse", "rmse", "mae", "wer", "cer", "fid", "lpips"),
}
# Data splits, from least to most preferred. A name with no split ranks just above the first.
_SPLITS: tuple[set[str], ...] = (
    {"train", "training"},
    set(),
    {"test"},
    {"val", "valid", "validation", "eval", "dev"},
)
# Words that leave a well-known name what it is. Libraries group their metrics under the last ones.
_QUALIFIERS = {
    *("mean", "avg", "average", "best", "final", "total", "epoch", "ep", "episode", "top1", "b"),
    *("metrics", "charts", "rollout", "environment"),
}.union(*_SPLITS)
NAMES_LISTED = 40
# It stands among the metrics that aren't finite, where a program logs no loss and prints a NaN one.
PRINTED_LOSS = "printed loss"
_STATUS_ORDER = {"succeeded": 0, "running": 0, "stopped": 1, "pruned": 2, "pending": 3, "failed": 4}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


@functools.lru_cache(2**12)
def _stem(name: str) -> str:
    return "_".join(word for word in _words(name) if word not in _QUALIFIERS)


def goal_of(name: str) -> str | None:
    """None unless the whole name is well known: `value_loss` and `grad_accum` aren't."""
    return "minimize" if _stem(name) in _LOWER else "maximize" if _stem(name) in _HIGHER else None


def same_metric(typed: str, names: Iterable[str]) -> str | None:
    """`eval_loss` also names `eval/loss` and `Eval Loss`."""
    names = list(names)
    alike = (name for name in names if _words(name) == _words(typed))
    return typed if typed in names else next(alike, None)


def metrics_seen(rows: Iterable[TrialSummary]) -> list[str]:
    names = (name for row in rows for name in (*row["metrics"], *row.get("not_finite", ())))
    return list(dict.fromkeys(names))


def in_order_of_interest(names: Iterable[str], objective: Objective | None) -> list[str]:
    """The objective, then well-known names, with those of held-out data first."""
    chosen = objective["metric"] if objective else None
    return sorted(names, key=lambda name: (name != chosen, not goal_of(name), -_split_of(name)))


def _split_of(name: str) -> int:
    return next((n for n, words in enumerate(_SPLITS) if words & {*_words(name)}), 1)


def ranked(summary: Summary, metric: str | None, goal: str | None, *, uses_best: bool) -> Summary:
    """With no `metric`, by a guess. The best trial's files stay those that were copied."""
    objective = _objective(summary["trials"], metric, goal)
    if objective and uses_best:
        objective["uses_best"] = True
    is_alone = len(summary["trials"]) == 1
    rows = [_judged(row, objective, is_alone=is_alone) for row in summary["trials"]]
    rows.sort(key=lambda row: (*_place(row, objective), row["name"]))
    best = next(iter(rows), None)
    if best and len(rows) > 1:
        has_value = objective and objective["metric"] in best["metrics"]
        is_out = best["status"] in ("failed", "pruned") or best.get("diverged")
        best = best if has_value and not is_out else None
    return {
        **summary,
        "metrics": best["metrics"] if best else {},
        "best": best["name"] if best else None,
        "objective": objective,
        "trials": rows,
    }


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


def is_a_loss(name: str) -> bool:
    """A `best_loss` starts as infinity, and a `loss_scale` may reach it."""
    return "loss" in (words := _words(name)) and not {"best", "min", "scale"} & {*words}


def _objective(rows: list[TrialSummary], metric: str | None, goal: str | None) -> Objective | None:
    names = metrics_seen(rows)
    if metric:
        found = same_metric(metric, names)
        return {"metric": found or metric, "goal": goal, "guessed": False, "reported": bool(found)}
    stated = {name for row in rows for name in row.get("stated", ())}

    def preference(name: str) -> tuple[bool, bool, int]:
        return name in stated, _stem(name) in _RETURNS, _split_of(name)

    if not (guess := max(filter(goal_of, names), key=preference, default=None)):
        return None
    return {"metric": guess, "goal": goal_of(guess), "guessed": True, "reported": True}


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


def _place(row: TrialSummary, objective: Objective | None) -> tuple[bool, bool, int, int, float]:
    value = row["metrics"].get(objective["metric"]) if objective else None
    sign = 1 if objective and objective["goal"] == "minimize" else -1
    is_out = value is None or row.get("diverged", False)
    status = row["status"]
    rungs = len(row.get("rungs", ())) if status == "pruned" else 0
    return status == "failed", is_out, _STATUS_ORDER[status], -rungs, sign * (value or 0)


def ranking_text(summary: Summary) -> str:
    """How a sweep's trials are ranked, or why they aren't."""
    objective, seen = summary["objective"], metrics_seen(summary["trials"])
    if objective and objective["reported"]:
        goal = "lowest" if objective["goal"] == "minimize" else "highest"
        at_best = ", each at its best" if objective.get("uses_best") else ""
        guess = " That is a guess: `minimize:` or `maximize:` in the sweep file chooses."
        return f"Ranked by {goal} {objective['metric']}{at_best}.{guess * objective['guessed']}"
    if seen in ([], [PRINTED_LOSS]):
        return (
            f"No trial reported {objective['metric'] if objective else 'a metric'}, so they aren't "
            "ranked. For one that is only printed, pass --metric NAME=REGEX."
        )
    why = f"No trial reported {objective['metric']}" if objective else "No objective was named"
    more = f" and {len(seen) - NAMES_LISTED:,} more" if len(seen) > NAMES_LISTED else ""
    return (
        f"{why}, so they aren't ranked. The metrics are {', '.join(seen[:NAMES_LISTED])}{more}. "
        "`cuda-farm show` with --minimize or --maximize ranks by one."
    )
