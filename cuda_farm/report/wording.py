"""Puts results into words, the same in a log, on a page and in the terminal."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from cuda_farm.core.console import counted, listed
from cuda_farm.core.records import Objective, SeedGroup, Summary, TrialSummary
from cuda_farm.report.metric_names import PRINTED_LOSS, likely_goal_of
from cuda_farm.report.objective import metrics_seen
from cuda_farm.report.seed_groups import setting_of

NAMES_LISTED, TRIALS_NAMED, NOTES_SHOWN = 40, 3, 10
AFTERWARDS = "`cuda-farm show` with --minimize or --maximize ranks by one."


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.5g}"


def metric_text(row: TrialSummary, name: str) -> str:
    """Empty if the trial didn't report it."""
    value = row["metrics"].get(name)
    return row.get("not_finite", {}).get(name, "") if value is None else number_text(value)


def status_text(row: TrialSummary) -> str:
    return "diverged" if row.get("diverged") and row["status"] != "failed" else row["status"]


def counts_text(rows: Iterable[TrialSummary]) -> str:
    return ", ".join(f"{n:,} {status}" for status, n in Counter(map(status_text, rows)).items())


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parameters_of(rows: Iterable[TrialSummary]) -> list[str]:
    """A trial of an adaptive sweep has none until it starts."""
    return list(dict.fromkeys(name for row in rows for name in row["parameters"]))


def given_to(row: TrialSummary) -> dict[str, str]:
    """Its parameters, as the program got them."""
    return {n: value_text(v) for n, v in row["parameters"].items()} | row.get("as_given", {})


def values_text(row: TrialSummary) -> str:
    return " ".join(f"{name}={text}" for name, text in given_to(row).items())


def group_rows(summary: Summary) -> list[tuple[str, str, str]]:
    """For each group of seeds: its setting, its mean and spread, and how many seeds count."""
    rows = {row["name"]: row for row in summary["trials"]}

    def row_of(group: SeedGroup) -> tuple[str, str, str]:
        setting, size = setting_of(rows[group["trials"][0]]), len(group["trials"])
        mean, spread = group["mean"], group["spread"]
        return (
            " ".join(f"{name}={value_text(value)}" for name, value in setting.items()) or "all",
            ("" if mean is None else number_text(mean))
            + ("" if spread is None else f" \u00b1 {float(f'{spread:.2g}'):g}"),
            f"{group['counted']} of " * (group["counted"] < size) + counted(size, "seed"),
        )

    return list(map(row_of, summary.get("groups", ())))


def measure_text(objective: Objective, row: TrialSummary) -> str:
    """Such as "lowest val_loss, at its last value"."""
    name = objective["metric"]
    which = "at its last value"
    if objective.get("uses_best") and name in row.get("ranges", {}):
        which = "at its best value"
    elif name in row.get("stated", ()):
        which = "at the final value that the program gave"
    how = f", which is {derived}" if (derived := row.get("derived", {}).get(name)) else ""
    return f"{'lowest' if objective['goal'] == 'minimize' else 'highest'} {name}, {which}{how}"


def ranking_text(summary: Summary) -> str:
    """How a sweep's trials are ranked, or why they aren't."""
    rows, objective = summary["trials"], summary["objective"]
    if objective and objective["reported"]:
        parts = [f"Ranked by {measure_text(objective, rows[0])}."]
        if summary.get("groups", [])[1:]:
            parts += ["A setting counts as the mean of its seeds."]
        if objective["guessed"]:
            parts += [
                "The metric is a guess: `minimize:` or `maximize:` in the sweep file chooses."
            ]
        reported = {r["name"] for r in rows if objective["metric"] in metrics_seen([r])}
        silent = [
            r["name"] for r in rows if r["status"] == "succeeded" and r["name"] not in reported
        ]
        if silent:
            parts += [f"{listed(silent, TRIALS_NAMED)} reported no {objective['metric']}."]
        return " ".join(parts)
    if rivals := summary.get("rivals"):
        winners = [f"{trial} by {name}" for name, trial in rivals.items()]
        return (
            f"No objective was named, and the best trial depends on it: {listed(winners, 6)}. "
            + AFTERWARDS
        )
    if (seen := metrics_seen(rows)) in ([], [PRINTED_LOSS]):
        return (
            f"No trial reported {objective['metric'] if objective else 'a metric'}, so they aren't "
            "ranked. `cuda-farm show` with --metric NAME=REGEX reads one that was only printed."
        )
    why = f"No trial reported {objective['metric']}" if objective else "No objective was named"
    return (
        f"{why}, so they aren't ranked. The metrics are {listed(seen, NAMES_LISTED)}. {AFTERWARDS}"
    )


def choice_text(likely: Sequence[str], *, is_wandb: bool) -> str:
    """Asks for the objective of a sweep that names none."""
    form = "`metric: {{name: {1}, goal: {0}}}`" if is_wandb else "`{0}: {1}`"
    lines = " or ".join(form.format(likely_goal_of(name), name) for name in likely[:2])
    return (
        f"The sweep names no objective, and it could be {listed(likely, 6)}. "
        f"Add {lines} to its file."
    )


def note_lines(rows: Sequence[TrialSummary]) -> list[str]:
    """What couldn't be read of the trials' metrics."""
    by_note: dict[str, list[str]] = {}
    for row in rows:
        for note in row.get("notes", ()):
            by_note.setdefault(note, []).append(row["name"])
    lines = [
        f"{listed(names, TRIALS_NAMED)}: {note}" if rows[1:] else note
        for note, names in by_note.items()
    ]
    more = len(lines) - NOTES_SHOWN
    return lines[:NOTES_SHOWN] + [f"summary.json has {more:,} more such notes."] * (more > 0)
