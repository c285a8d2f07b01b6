"""A job's `report` step: writes the summary and the report, and ends the log with the verdict."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.console import counted, detail, say
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.layout import CHANGES, REPORT, SUMMARY
from cuda_farm.core.records import Summary
from cuda_farm.report.collection import Collected, collect_from_store, read_task_records
from cuda_farm.report.details import details_by_trial, promote
from cuda_farm.report.mixed_origins import lineage_text
from cuda_farm.report.objective import in_order_of_interest, metrics_seen
from cuda_farm.report.page import render_report
from cuda_farm.report.rung_counts import early_stopping_text
from cuda_farm.report.summary import build_summary
from cuda_farm.report.trial_files import TrialFiles
from cuda_farm.report.wording import (
    counts_text,
    group_rows,
    metric_text,
    note_lines,
    ranking_text,
    values_text,
)
from cuda_farm.store.run import home_of_this_task

RANKED_IN_THE_LOG = 5
METRICS_IN_THE_LOG = 8
# The findings that say how money is being wasted. The others are details.
_WORTH_SAYING = {"gpu_never_used", "cpu_bound", "waiting", "bottleneck", "gpus_idle", "ram_full"}


def report(output_dir: Path) -> int:
    collected = read_task_records(output_dir)
    run = collect_from_store(collected, output_dir, home_of_this_task(output_dir))
    summary = write_report(collected, output_dir, into=output_dir)
    with suppress(ServiceError, OSError):  # a client then makes it from the trials' records
        if run:
            run.write_summary(summary)
    for line in (*result_lines(summary), *verdict_lines(summary)):
        say(line.replace("\n", " "))
    return 0


def write_report(
    collected: Collected, output_dir: Path, *, into: Path, files: TrialFiles | None = None
) -> Summary:
    """Only the summary must succeed: the trials' files may hold anything."""
    details = details_by_trial(collected, output_dir)
    summary = build_summary(collected, details)
    try:
        if (best := summary["best"]) and best in details and into == output_dir:
            summary["files"] = promote(best, details[best], output_dir)
        write_text(
            into / REPORT, render_report(summary, collected, details, output_dir, files=files)
        )
    except Exception as error:
        say(f"{REPORT} couldn't be made, and the results are unaffected: {error!r}")
    write_summary(summary, into)
    return summary


def write_summary(summary: Summary, into: Path) -> None:
    if diff := summary.get("diff"):
        (into / CHANGES).write_bytes(diff.encode(errors="replace"))
    write_text(into / SUMMARY, json.dumps(summary, indent=1, ensure_ascii=False))


def write_text(path: Path, text: str) -> None:
    # Half of a surrogate pair, which JSON allows in a program's metrics, isn't valid UTF-8.
    path.write_text(text, "utf-8", errors="replace")


def result_lines(summary: Summary) -> Iterator[str]:
    rows = summary["trials"]
    if len(rows) > 1:
        yield f"Trials: {counts_text(rows)}."
        yield from filter(None, [early_stopping_text(summary)])
        # An array needn't log anything, and failed trials have said why they didn't.
        has_numbers = summary["status"] != "failed" and (summary["objective"] or metrics_seen(rows))
        yield ranking_text(summary) if has_numbers else detail(ranking_text(summary))
    objective = summary["objective"]
    if groups := group_rows(summary):
        yield from (
            f"  {mean}  {setting}  ({seeds})"
            for setting, mean, seeds in groups[:RANKED_IN_THE_LOG]
            if mean
        )
        yield f"Best trial: {summary['best']}, with {values_text(rows[0])}"
    elif len(rows) > 1 and objective:
        for row in rows[:RANKED_IN_THE_LOG]:
            if row["status"] not in ("failed", "pruned") and (
                value := metric_text(row, objective["metric"])
            ):
                yield f"  {row['name']}  {value}  {values_text(row)}"
    elif len(rows) == 1 and (names := in_order_of_interest(metrics_seen(rows), objective)):
        shown = [f"{name} {metric_text(rows[0], name)}" for name in names[:METRICS_IN_THE_LOG]]
        more = f", and {len(names) - len(shown)} more in {SUMMARY}" if names[len(shown) :] else ""
        yield f"Metrics: {', '.join(shown)}{more}"
    yield from note_lines(rows) if len(rows) > 1 else ()  # a single run has just said its own
    yield from filter(None, [lineage_text(rows)])
    if len(rows) == 1 and rows[0].get("diverged") and summary["status"] != "diverged":
        yield "It diverged."  # which the job's last step otherwise says
    if too_big := [row for row in rows if "outgrew_mib" in row]:
        yield f"No running worker had a card big enough for {counted(len(too_big), 'trial')}."
        yield f"  {too_big[0]['name']}: {too_big[0]['reason']}"
    if summary["status"] in ("stopped", "partial"):
        yield detail(summary["reason"].replace("\n", " "))  # a client ends with it


def verdict_lines(summary: Summary) -> Iterator[str]:
    has_several = len({finding["worker"] for finding in summary["verdict"]}) > 1
    worth_saying = {"ram_full"} if summary["status"] == "failed" else _WORTH_SAYING
    said: set[str] = set()
    for finding in summary["verdict"]:
        where = f" (worker {finding['worker']})" if has_several else ""
        lines = [f"Verdict{where}: {finding['headline']}"]
        lines += [f"  {part}" for part in (finding["evidence"], finding["advice"]) if part]
        is_news = finding["code"] in worth_saying and finding["headline"] not in said
        said.add(finding["headline"])
        yield from lines if is_news else (detail(line.replace("\n", " ")) for line in lines)
