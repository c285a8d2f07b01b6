"""A pipeline's last step: says what became of each step and, locally, writes their reports."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cuda_farm.core.layout import DETAIL_MARK, STEPS
from cuda_farm.core.records import Summary
from cuda_farm.report.closing import result_lines, verdict_lines
from cuda_farm.report.collection import collect_from_store
from cuda_farm.report.steps.stored import StoredSteps
from cuda_farm.report.steps.summary import BegunStep, note_on, outcome_of, pipeline_summary
from cuda_farm.store.pipeline import Pipeline


def close_pipeline(pipeline: Pipeline, output_dir: Path | None) -> tuple[Summary, list[str]]:
    """Also returns the lines for the log. On the farm, the client makes the output folder."""
    store = StoredSteps(pipeline)
    begun = store.begun("cut short")
    if output_dir:
        for name, step in begun.items():
            delivered = {
                k: r for t in step.collected.tasks.values() for k, r in t.get("records", {}).items()
            }
            rest = replace(step.collected, records=delivered)
            collect_from_store(rest, output_dir / STEPS / name, pipeline.run.home)
        summary = store.write_pages(begun, output_dir, into=output_dir, how="cut short")
    else:
        summary = pipeline_summary(pipeline.plan, begun, "cut short")
    pipeline.run.write_summary(summary)
    return summary, [line.replace("\n", " ") for line in _lines(summary, begun)]


def _lines(summary: Summary, begun: dict[str, BegunStep]) -> Iterator[str]:
    """Less the job's own reason, which its last line gives."""
    for row in summary["steps"]:
        note = "" if row["status"] == summary["status"] != "succeeded" else note_on(row)
        yield f"{row['name']}: {outcome_of(row)}" + f" ({note.removesuffix('.')})" * bool(note)
        if (step := begun.get(row["name"])) and row["metrics"]:
            yield from map(_indented, result_lines(step.summary))
        if step and any(
            task.get("usage", {}).get("gpus") for task in step.collected.tasks.values()
        ):
            yield from map(_indented, verdict_lines(step.summary))


def _indented(line: str) -> str:
    mark = DETAIL_MARK if line.startswith(DETAIL_MARK) else ""
    return f"{mark}  {line.removeprefix(mark)}"
