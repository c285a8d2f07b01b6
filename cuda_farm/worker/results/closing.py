"""A job's `report` step: writes the summary and the report, and ends the log with the verdict."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cuda_farm.worker.console import say
from cuda_farm.worker.layout import REPORT, SUMMARY
from cuda_farm.worker.results.details import promote, read_details
from cuda_farm.worker.results.gathering import gather
from cuda_farm.worker.results.page import number_text, render, value_text
from cuda_farm.worker.results.summary import Summary, summarize

RANKED_IN_THE_LOG = 5


def report(output_dir: Path) -> int:
    gathered = gather(output_dir)
    details = read_details(gathered, output_dir)
    summary = summarize(gathered, details)
    best = summary["best"]
    summary["files"] = promote(best, details[best], output_dir) if best in details else []
    # Half of a surrogate pair, which JSON allows in a program's metrics, isn't valid UTF-8.
    for name, text in (
        (SUMMARY, json.dumps(summary, indent=1, ensure_ascii=False)),
        (REPORT, render(summary, gathered, details, output_dir)),
    ):
        (output_dir / name).write_text(text, "utf-8", errors="replace")
    for line in (*_results(summary), *_verdict(summary)):
        say(line.replace("\n", " "))
    return 0


def _results(summary: Summary) -> Iterator[str]:
    rows = summary["trials"]
    if len(rows) > 1:
        counts = Counter(row["status"] for row in rows)
        yield f"Trials: {', '.join(f'{n:,} {status}' for status, n in counts.items())}."
    objective = summary["objective"]
    if len(rows) > 1 and objective and not objective["reported"]:
        yield f"No trial reported {objective['metric']} in metrics.json, so they aren't ranked."
    elif len(rows) > 1 and objective:
        metric, best = (
            objective["metric"],
            "lowest" if objective["goal"] == "minimize" else "highest",
        )
        guess = " (to choose, write `minimize:` or `maximize:` in the sweep file)"
        yield f"Ranked by {best} {metric}{guess if objective['guessed'] else ''}:"
        for row in rows[:RANKED_IN_THE_LOG]:
            if row["status"] != "failed" and metric in row["metrics"]:
                values = " ".join(f"{k}={value_text(v)}" for k, v in row["parameters"].items())
                yield f"  {row['name']}  {number_text(row['metrics'][metric])}  {values}"
    elif summary["metrics"]:
        metrics = (f"{name} {number_text(value)}" for name, value in summary["metrics"].items())
        yield f"Metrics: {', '.join(metrics)}"
    if summary["status"] == "stopped":
        yield summary["reason"]


def _verdict(summary: Summary) -> Iterator[str]:
    has_several = len({finding["worker"] for finding in summary["verdict"]}) > 1
    for finding in summary["verdict"]:
        where = f" (worker {finding['worker']})" if has_several else ""
        yield f"Verdict{where}: {finding['headline']}"
        yield from (f"  {finding[part]}" for part in ("evidence", "advice") if finding[part])
