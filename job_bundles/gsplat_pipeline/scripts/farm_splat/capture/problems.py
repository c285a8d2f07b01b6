"""A fault of the capture is written down for CheckCapture, so that a retry doesn't repeat it.

The step that finds it also writes the report: it exits with 0, so its files are uploaded, and the
steps after CheckCapture never start.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cuda_farm.core import layout
from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import TaskRecord
from cuda_farm.report.closing import report
from farm_splat.layout import PROBLEM


@contextmanager
def recorded(output: Path, *, job_name: str = "", is_resumed: bool = False) -> Iterator[None]:
    output.mkdir(parents=True, exist_ok=True)
    (output / PROBLEM).unlink(missing_ok=True)
    try:
        yield
    except FarmError as error:
        problem = " ".join(str(error).split())
        (output / PROBLEM).write_text(problem, "utf-8", errors="replace")
        if is_resumed or not layout.holds_local_store(output):
            _report(output, problem, job_name)


def _report(output: Path, problem: str, job_name: str) -> None:
    """From the same record as that of a task which refuses its settings."""
    job_id = os.environ.get("DEADLINE_JOB_ID") if "DEADLINE_JA_S3_BUCKET" in os.environ else None
    record = TaskRecord(
        format=layout.FORMAT, run=job_id or "", job_id=job_id, job_name=job_name, problem=problem
    )
    file = layout.task_record_file(output, 1)
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(record))
    report(output)
