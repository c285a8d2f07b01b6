"""A run's restarts in words, for the terminal and the report."""

from collections.abc import Iterator, Sequence

from cuda_farm.core.console import counted, duration
from cuda_farm.core.layout import IGNORED_CHECKPOINT
from cuda_farm.core.records import Restart, TrialSummary

MAX_LINES = 10


def outcome_text(restart: Restart) -> str:
    if restart["continued"]:
        text = "It continued from its save"
    elif restart["continued"] is None:
        text = "It got its save back, and nothing shows whether it used it"
    elif restart.get("ignored_its_save"):
        text = f"It didn't use its save, and started over (see {IGNORED_CHECKPOINT}/)"
    else:
        text = "It had no save to continue from"
    if names := restart.get("lost_files"):
        text += f". There had been no time to store {', '.join(names)}"
    return text


def restarts_text(trials: Sequence[TrialSummary]) -> str:
    """Empty if there were none."""
    restarts = [restart for trial in trials for restart in trial.get("restarts", [])]
    if not restarts:
        return ""
    lost = [seconds for each in restarts if (seconds := each["seconds_lost"]) is not None]
    over = sum(restart["continued"] is False for restart in restarts)
    text = counted(len(restarts), "restart") + (f", {over:,} not from a save" if over else "")
    return text + (f", and {duration(sum(lost))} of work lost" if lost else "")


def restart_lines(trials: Sequence[TrialSummary]) -> Iterator[str]:
    rows = [(t["name"], n, each) for t in trials for n, each in enumerate(t.get("restarts", []), 1)]
    if rows[1:]:
        yield f"{restarts_text(trials)}."
    # Those that cost most, in their order.
    costly = sorted(rows, key=lambda row: -(row[2]["seconds_lost"] or 0))[:MAX_LINES]
    for name, number, restart in sorted(costly, key=lambda row: row[:2]):
        which = (f"{name}, restart" if trials[1:] else "Restart") + f" {number}" * bool(rows[1:])
        lost, waited = restart["seconds_lost"], restart.get("seconds_waited")
        at_least = "at least " * (restart["continued"] is None)
        cost = "" if lost is None else f" Lost {at_least}{duration(lost)} of work"
        cost += f", and waited {duration(waited)}." if waited else "." * bool(cost)
        cause = restart["cause"].rstrip(".")
        yield f"{'  ' * bool(rows[1:])}{which}: {cause}. {outcome_text(restart)}.{cost}"
    if rows[MAX_LINES:]:
        yield f"  summary.json has the other {len(rows) - MAX_LINES:,}."
