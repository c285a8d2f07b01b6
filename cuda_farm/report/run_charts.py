"""Chooses what a report draws of a run: its learning curves, and its parameters' effects."""

from dataclasses import dataclass

from cuda_farm.core.own_program import Details
from cuda_farm.core.records import StoredCurve, Summary
from cuda_farm.report.charts import Chart, Trace, curve_chart, parameter_chart, trace_of
from cuda_farm.report.objective import in_order_of_interest
from cuda_farm.report.seed_groups import is_a_seed
from cuda_farm.report.trial_files import TrialFiles

MAX_CURVES = 6  # that have a name and a style of their own
# A sweep's objective is drawn for every trial, and its other metrics for the best ones.
MAX_SWEEP_CHARTS, TRIALS_PER_SIDE_CHART = 24, 20
POINTS_PER_CURVE, POINTS_PER_PAGE = 400, 60_000


@dataclass(frozen=True)
class LearningCurves:
    charts: list[Chart]
    left_out: list[str]  # metrics


def learning_curves(
    summary: Summary, files: TrialFiles, details: dict[str, Details]
) -> LearningCurves:
    """One trial's curves are held at a time, and only what will be drawn of them is kept."""
    rows = summary["trials"]
    by_metric: dict[str, list[Trace]] = {}
    lead, few = "", max(20, min(POINTS_PER_CURVE, POINTS_PER_PAGE // max(1, len(rows))))
    for place, row in enumerate(rows):
        record, own = files.curves(row["name"]), details.get(row["name"])
        curves = dict(record["curves"]) if record else {}
        if own and own.curve:  # a bundle's own choice leads
            steps, values = map(list, zip(*own.curve, strict=True))
            marks = next((c["resumed_at"] for c in curves.values() if "resumed_at" in c), [])
            curves.pop(own.curve_of, None)
            curves[lead := own.curve_title] = StoredCurve(
                steps=steps, values=values, resumed_at=marks
            )
        charts = {name: curve.get("part_of", name) for name, curve in curves.items()}
        lead = lead or next(iter(in_order_of_interest(charts.values(), summary["objective"])), "")
        is_named = len(rows) <= MAX_CURVES or place < 3
        for name, chart in charts.items():
            if place >= TRIALS_PER_SIDE_CHART and chart != lead:
                continue
            traces = by_metric.setdefault(chart, [])
            at_most = POINTS_PER_CURVE if not place else few if chart == lead else min(few, 120)
            # A single run's folds each get a style, and a sweep's have that of their trial.
            part = name.removesuffix(f"/{chart}") if name != chart and not rows[1:] else ""
            trace = trace_of(
                curves[name],
                at_most=at_most,
                label=part or row["name"],
                style=len(traces) if part else place if is_named else None,
                is_best=len(rows) > 1 and row["name"] == summary["best"],
            )
            traces.append(trace)
    names = sorted(in_order_of_interest(by_metric, summary["objective"]), key=lambda n: n != lead)
    drawn = names[:MAX_SWEEP_CHARTS] if len(rows) > 1 else names
    note = f"The first {TRIALS_PER_SIDE_CHART} trials." if len(rows) > TRIALS_PER_SIDE_CHART else ""
    made = (curve_chart(n, by_metric[n], note="" if n == lead else note) for n in drawn)
    return LearningCurves(list(filter(None, made)), names[len(drawn) :])


def parameter_charts(summary: Summary, parameters: list[str]) -> list[Chart]:
    metric = summary["objective"]["metric"] if summary["objective"] and summary["best"] else ""
    rows = [
        r
        for r in summary["trials"]
        if metric in r["metrics"] and r["status"] != "failed" and not r.get("diverged")
    ]
    pruned = {row["name"] for row in rows if row["status"] == "pruned"}
    charts = (
        parameter_chart(
            name,
            metric,
            [(r["parameters"][name], r["metrics"][metric], r["name"]) for r in rows],
            pruned,
        )
        for name in parameters
        if not ("groups" in summary and is_a_seed(name))
    )
    return list(filter(None, charts))
