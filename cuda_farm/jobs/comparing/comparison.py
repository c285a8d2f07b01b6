"""Several runs side by side: the winner, what differs, and their best trials' metrics."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cuda_farm.core.console import duration, listed
from cuda_farm.core.records import Origin, Summary
from cuda_farm.jobs.comparing.code_changes import CodeChange, code_change
from cuda_farm.jobs.comparing.standings import outcome_lines, standings_of
from cuda_farm.jobs.history.exports import write_csv, write_text
from cuda_farm.jobs.history.overview import Overview
from cuda_farm.jobs.planning.arguments import named_arguments
from cuda_farm.report.charts import Trace, curve_chart, trace_of
from cuda_farm.report.metric_names import same_metric
from cuda_farm.report.objective import in_order_of_interest, metrics_seen
from cuda_farm.report.page import render_page
from cuda_farm.report.run_charts import POINTS_PER_CURVE
from cuda_farm.report.wording import given_to, number_text, value_text
from cuda_farm.spec.value_types import typed

FILES_NAMED = 8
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
    aim: tuple[str, str] | None = None  # a metric and its goal

    @classmethod
    def of(cls, runs: Sequence[Overview], *, minimize: str | None, maximize: str | None) -> Self:
        typed_name = minimize or maximize or ""
        has_it = [bool(same_metric(typed_name, metrics_seen(run.trials))) for run in runs]
        return cls(
            [
                # Where no run has that metric, the first says so.
                run.ranked(minimize=minimize, maximize=maximize) if has or not any(has_it) else run
                for run, has in zip(runs, has_it, strict=True)
            ],
            (typed_name, "minimize" if minimize else "maximize") if typed_name else None,
        )

    @cached_property
    def labels(self) -> list[str]:
        return labels_of(self.runs)

    @property
    def winner(self) -> str | None:
        """Its label."""
        return self._standings["best"]

    @cached_property
    def outcome(self) -> list[str]:
        """Who won and by how much, and then why any other run doesn't count."""
        return list(outcome_lines(self._standings, self.runs, self.labels))

    @cached_property
    def settings(self) -> dict[str, list[Any]]:
        """Only those that differ. A value that is a number in Python's own form is one here."""
        return {name: list(map(_as_number, each)) for name, each in self._settings.items()}

    @cached_property
    def metrics(self) -> dict[str, list[Any]]:
        rows = {row["name"]: row for row in self._standings["trials"]}
        found = _side_by_side(
            [{**rows[each]["metrics"], **rows[each].get("not_finite", {})} for each in self.labels]
        )
        return {n: found[n] for n in in_order_of_interest(found, self._standings["objective"])}

    @cached_property
    def code(self) -> list[tuple[str, CodeChange]]:
        """For each version of the code other than the first run's: a sentence, and the change."""
        folders = [Path.cwd(), *(run.output.parent for run in self.runs if run.output)]
        first, *others = (run.summary or Origin() for run in self.runs)
        alike: dict[str, tuple[Origin, list[str]]] = {}
        for label, origin in zip(self.labels[1:], others, strict=True):
            version = repr([origin.get(key) for key in ("commit", "diff", "code")])
            alike.setdefault(version, (origin, []))[1].append(label)
        found = []
        for origin, labels in alike.values():
            one, other = self.labels[0], " and ".join(labels)
            if change := code_change(first, origin, (one, other), folders=folders):
                files = f", in {listed(change.files, FILES_NAMED)}" if change.files else ""
                found.append((f"The code of {other} differs from that of {one}{files}.", change))
        return found

    def results_as_text(self) -> dict[str, list[str]]:
        rows: dict[str, list[str]] = {"Status": [run.status for run in self.runs]}
        if any(run.trials[1:] for run in self.runs):
            rows["Best trial"] = [run.best or "not ranked" for run in self.runs]
        rows["Time"] = list(map(_time_of, self.runs))
        return rows | {
            f"{name} ({self._which_value(name)})": [
                v if isinstance(v, str) else "" if v is None else number_text(v) for v in values
            ]
            for name, values in self.metrics.items()
        }

    def settings_as_text(self) -> dict[str, list[str]]:
        return {name: [text or "" for text in each] for name, each in self._settings.items()}

    def curves(self) -> list[dict[str, Any]]:
        """The best trials' points, as an overview gives them, with `run` too."""
        return [
            {"run": label} | point
            for label, run in zip(self.labels, self.runs, strict=True)
            for point in (run.curves(run.best) if run.best else ())
        ]

    def write_report(self, path: str | Path) -> Path:
        by_metric: dict[str, list[Trace]] = {}
        for style, (label, run) in enumerate(zip(self.labels, self.runs, strict=True)):
            record = run.files.curves(run.best) if run.files and run.best else None
            for name, curve in record["curves"].items() if record else ():
                is_best = label == self.winner
                trace = trace_of(
                    curve, at_most=POINTS_PER_CURVE, label=label, style=style, is_best=is_best
                )
                traces = by_metric.setdefault(curve.get("part_of", name), [])
                traces.insert(0 if is_best else len(traces), trace)
        names = in_order_of_interest(by_metric, self._standings["objective"])
        results = list(self.results_as_text().items())
        page = render_page(
            "comparison",
            labels=self.labels,
            winner=self.winner,
            outcome=self.outcome,
            code=self.code,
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
        columns = [*own.items(), *self._settings.items(), *self.metrics.items()]
        names, values = zip(*columns, strict=True)
        return write_csv(Path(path), [names, *zip(*values, strict=True)])

    def as_json(self) -> dict[str, Any]:
        runs = [
            {"id": run.id, "label": label, "status": run.status, "best": run.best}
            for label, run in zip(self.labels, self.runs, strict=True)
        ]
        return {
            "runs": runs,
            "winner": self.winner,
            "objective": self._standings["objective"],
            "outcome": self.outcome,
            "settings": self.settings,
            "metrics": self.metrics,
            "code": [{"summary": sentence} | vars(change) for sentence, change in self.code],
        }

    @cached_property
    def _standings(self) -> Summary:
        return standings_of(self.runs, self.labels, self.aim)

    @cached_property
    def _settings(self) -> dict[str, list[str | None]]:
        spellings: dict[str, str] = {}
        rows = _side_by_side([_settings_of(run, spellings) for run in self.runs])
        rows = dict(
            sorted(rows.items(), key=lambda row: row[0] not in ("Command", *spellings.values()))
        )
        # A run that recorded no packages would make all of them differ.
        known = [run.packages for run in self.runs if run.packages]
        differing = [name for name, each in _side_by_side(known).items() if len(set(each)) > 1]
        rows |= {
            f"package {n}": [run.packages.get(n) for run in self.runs] for n in sorted(differing)
        }
        return {name: each for name, each in rows.items() if len(set(each)) > 1}

    def _which_value(self, name: str) -> str:
        objective, rows = self._standings["objective"], self._standings["trials"]
        if objective and objective.get("uses_best") and name == objective["metric"]:
            return "best"
        return (
            "mean"
            if any("mean" in row.get("derived", {}).get(name, "") for row in rows)
            else "last"
        )


def _time_of(run: Overview) -> str:
    seconds = sum(row.get("seconds", 0) for row in run.trials)
    is_partial = any(row.get("restarts") or row.get("resumed") for row in run.trials)
    return duration(seconds) + " since a restart" * is_partial if seconds else ""


def _settings_of(run: Overview, spellings: dict[str, str]) -> dict[str, str | None]:
    """`--learning-rate` and `learning_rate=` are one setting, under its first spelling."""
    settings = dict(run.settings)
    arguments = named_arguments(shlex.split(settings.pop("Command", "")))
    found: dict[str, str | None] = {"Command": arguments.pop("", None)}
    swept = given_to(run.trials[0]) if run.best else {}
    for name, text in (*arguments.items(), *((f"--{n.lstrip('-+')}", t) for n, t in swept.items())):
        found[spellings.setdefault(name.lstrip("-").replace("_", "-"), name)] = text
    data = run.summary.get("data_hash") if run.summary else None
    return found | settings | {"Data's contents": data and data[:8]}


def _as_number(text: str | None) -> Any:
    return value if text and (value_text(value := typed(text)) == text or "e-" in text) else text


def _side_by_side(mappings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for mapping in mappings for name in mapping)
    return {name: [mapping.get(name) for mapping in mappings] for name in names}
