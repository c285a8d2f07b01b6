"""Several runs side by side: the settings that differ, and their best trials' metrics."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cuda_farm.core.console import duration
from cuda_farm.core.curves import thinned
from cuda_farm.jobs.history.exports import write_csv, write_text
from cuda_farm.jobs.history.overview import Overview
from cuda_farm.jobs.planning.arguments import named_arguments
from cuda_farm.report.charts import Series, curve_chart
from cuda_farm.report.curve_records import points_of
from cuda_farm.report.objective import in_order_of_interest
from cuda_farm.report.page import number_text, render_page, value_text
from cuda_farm.report.run_charts import POINTS_PER_CURVE
from cuda_farm.spec.sweep import typed

METRICS_IN_VIEW = 8


def labels_of(runs: Sequence[Overview]) -> list[str]:
    """Each run's name, or where two share one, its folder's or else its ID."""
    labels = [run.name for run in runs]
    for better in (
        [run.output.name if run.output else run.id for run in runs],
        [f"{run.name} {run.id[-8:]}" for run in runs],
        [f"{run.name} ({number})" for number, run in enumerate(runs, 1)],
    ):
        counts = Counter(labels)
        labels = [new if counts[old] > 1 else old for old, new in zip(labels, better, strict=True)]
    return labels


@dataclass(frozen=True)
class Comparison:
    """`settings` and `metrics` map each name to one value a run, or None where it has none."""

    runs: Sequence[Overview]

    @cached_property
    def labels(self) -> list[str]:
        return labels_of(self.runs)

    @cached_property
    def settings(self) -> dict[str, list[Any]]:
        """Only those that differ."""
        rows = _side_by_side([_settings_of(run) for run in self.runs])
        # A run that recorded no packages would make all of them differ.
        known = [run.packages for run in self.runs if run.packages]
        differing = [name for name, each in _side_by_side(known).items() if len(set(each)) > 1]
        rows |= {
            f"package {n}": [run.packages.get(n) for run in self.runs] for n in sorted(differing)
        }
        return {name: each for name, each in rows.items() if any(v != each[0] for v in each)}

    @cached_property
    def metrics(self) -> dict[str, list[Any]]:
        best = [run.trials[0] if run.best else None for run in self.runs]
        rows = _side_by_side(
            [{**t["metrics"], **t.get("not_finite", {})} if t else {} for t in best]
        )
        return {name: rows[name] for name in in_order_of_interest(rows, self.runs[0].objective)}

    def results_as_text(self) -> dict[str, list[str]]:
        seconds = [sum(row.get("seconds", 0) for row in run.trials) for run in self.runs]
        rows: dict[str, list[str]] = {"Status": [run.status for run in self.runs]}
        if any(run.trials[1:] for run in self.runs):
            rows["Best trial"] = [run.best or "not ranked" for run in self.runs]
        rows["Time"] = [duration(each) if each else "" for each in seconds]
        return rows | {
            f"{name} " if name in rows else name: [
                v if isinstance(v, str) else "" if v is None else number_text(v) for v in values
            ]
            for name, values in self.metrics.items()
        }

    def settings_as_text(self) -> dict[str, list[str]]:
        return {
            n: ["" if v is None else value_text(v) for v in each]
            for n, each in self.settings.items()
        }

    def curves(self) -> list[dict[str, Any]]:
        """The best trials' points, as an overview gives them, with `run` too."""
        return [
            {"run": label} | point
            for label, run in zip(self.labels, self.runs, strict=True)
            for point in (run.curves(run.best) if run.best else ())
        ]

    def write_report(self, path: str | Path) -> Path:
        by_metric: dict[str, list[Series]] = {}
        for style, (label, run) in enumerate(zip(self.labels, self.runs, strict=True)):
            record = run.files.curves(run.best) if run.files and run.best else None
            for name, curve in record["curves"].items() if record else ():
                points, marks = (
                    thinned(points_of(curve), POINTS_PER_CURVE),
                    curve.get("resumed_at", ()),
                )
                series = Series(label=label, points=points, style=style, resumed_at=marks)
                by_metric.setdefault(name, []).append(series)
        names = in_order_of_interest(by_metric, self.runs[0].objective)
        results = list(self.results_as_text().items())
        page = render_page(
            "comparison",
            labels=self.labels,
            results=dict(results[:METRICS_IN_VIEW]),
            more_results=dict(results[METRICS_IN_VIEW:]),
            settings=self.settings_as_text(),
            charts=list(filter(None, (curve_chart(name, by_metric[name]) for name in names))),
        )
        return write_text(Path(path), page)

    def write_csv(self, path: str | Path) -> Path:
        """One row for each run."""
        own = {
            "run": self.labels,
            "id": [r.id for r in self.runs],
            "status": [r.status for r in self.runs],
        }
        columns = [*own.items(), *self.settings.items(), *self.metrics.items()]
        names, values = zip(*columns, strict=True)
        return write_csv(Path(path), [names, *zip(*values, strict=True)])

    def as_json(self) -> dict[str, Any]:
        runs = [
            {"id": run.id, "label": label, "status": run.status, "best": run.best}
            for label, run in zip(self.labels, self.runs, strict=True)
        ]
        return {"runs": runs, "settings": self.settings, "metrics": self.metrics}


def _settings_of(run: Overview) -> dict[str, Any]:
    settings: dict[str, Any] = dict(run.settings)
    arguments = named_arguments(shlex.split(settings.pop("Command", "")))
    program = {"Command": arguments.pop("", None)}
    swept = run.trials[0]["parameters"] if run.best else {}
    of_best = {f"--{name.lstrip('-')}": value for name, value in swept.items()}
    return program | {name: typed(text) for name, text in arguments.items()} | of_best | settings


def _side_by_side(mappings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for mapping in mappings for name in mapping)
    return {name: [mapping.get(name) for mapping in mappings] for name in names}
