"""cuda-farm follow"""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cuda_farm.cli.options import Target, target_options, verbose_option
from cuda_farm.errors import FarmError

if TYPE_CHECKING:
    from cuda_farm.jobs.queue import Queue, Record


@click.command()
@click.argument("job", required=False)
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Download the outputs here.  [default: where `run` would have]",
)
@verbose_option
@target_options
def follow(target: Target, job: str | None, output: Path | None, verbose: bool) -> None:
    """Reattach to a job, and download its outputs.

    The log is shown from its start. JOB is a job's ID, or the start of one. Without it,
    this follows the newest job.
    """
    from cuda_farm.cli.watch import watch
    from cuda_farm.jobs.display import open_display
    from cuda_farm.jobs.patience import patiently
    from cuda_farm.jobs.queue import queues_of

    display = open_display()
    with display.live():
        queues = patiently(lambda: queues_of(target.deployment), display)
        queue, found = patiently(lambda: _find_job(queues, job), display)
    display.say(f"Following {found['name']} ({found['jobId']}).")
    watch(target, queue, found["jobId"], display, verbose=verbose, folder=output)


def _find_job(queues: list[Queue], typed: str | None) -> tuple[Queue, Record]:
    start = "job-" + (typed or "").strip().lower().removeprefix("job-")
    if re.fullmatch("job-[0-9a-f]{32}", start):  # no need to list a long history
        for queue in queues:
            try:
                return queue, queue.client.get_job(**queue.ids, jobId=start)
            except queue.client.exceptions.ResourceNotFoundException:
                continue
    found = [(q, job) for q in queues for job in q.jobs() if job["jobId"].startswith(start)]
    if not found and not typed:
        raise FarmError("This farm has no jobs yet. Try: cuda-farm run gpu_test")
    if not found:
        raise FarmError(f"This farm has no job {typed}. `cuda-farm status` lists its jobs.")
    if typed and len(found) > 1:
        raise FarmError(f"{len(found)} jobs start with {start}. Type more of the ID.")
    return max(found, key=lambda pair: pair[1]["createdAt"])
