"""Renders a pipeline's report.html. Each step has a page of its own too."""

from cuda_farm.core.records import Summary
from cuda_farm.report.failures import failures_of
from cuda_farm.report.objective import in_order_of_interest
from cuda_farm.report.page import render_page
from cuda_farm.report.restarts import restarts_text
from cuda_farm.report.steps.summary import note_on, outcome_of
from cuda_farm.report.trial_files import TrialFiles

METRICS_SHOWN = 4


def render_steps(summary: Summary, files: TrialFiles, *, links_from: str | None) -> str:
    """`links_from` leads from the page to the output folder. With None, nothing is a link."""
    steps = []
    for row in summary["steps"]:
        trials = [each for each in summary["trials"] if each["name"].startswith(f"{row['name']}/")]
        steps.append(
            {
                **row,
                "outcome": outcome_of(row),
                "note": note_on(row),
                "has_page": bool(trials) or row["status"] == "failed",
                "shown": in_order_of_interest(row["metrics"], None)[:METRICS_SHOWN],
                "best_trial": trials[0] if row["best"] else None,
                "restarts": "" if row["reused"] else restarts_text(trials),
                "failures": failures_of(trials, files),
            }
        )
    return render_page("steps", summary=summary, steps=steps, links_from=links_from)
