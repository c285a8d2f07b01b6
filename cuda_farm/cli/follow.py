"""cuda-farm follow"""

from pathlib import Path

import click

from cuda_farm.cli.options import Target, target_options, verbose_option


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
    from cuda_farm.jobs.queue import find_job, queues_of

    display = open_display()
    with display.live():
        queues = patiently(lambda: queues_of(target.deployment), display)
        queue, found = patiently(lambda: find_job(queues, job), display)
    display.say(f"Following {found['name']} ({found['jobId']}).")
    watch(target, queue, found["jobId"], display, verbose=verbose, folder=output)
