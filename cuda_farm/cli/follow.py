"""cuda-farm follow"""

from pathlib import Path

import click

from cuda_farm.cli.options import json_option, target_options, verbose_option
from cuda_farm.farm.target import Target


@click.command()
@click.argument("job", required=False)
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Download the outputs here.  [default: where `run` would have]",
)
@verbose_option
@json_option
@target_options
def follow(
    target: Target, job: str | None, output: Path | None, verbose: bool, as_json: bool
) -> None:
    """Reattach to a job, and download its outputs.

    The log is shown from its start. JOB is a job's ID, the start of one, or its output folder.
    Without it, this follows the farm's newest job.
    """
    from cuda_farm.cli.screen import open_farm_or_local, open_screen
    from cuda_farm.cli.watch import watch_job
    from cuda_farm.jobs.history.references import is_local
    from cuda_farm.jobs.remote.retry import with_retries

    with open_screen(as_json=as_json) as screen:
        display, local = screen.display, job is not None and is_local(job)
        with display.live():
            place = with_retries(lambda: open_farm_or_local(target, local=local), display)
            found = with_retries(lambda: place.job(job), display)
        display.say(f"Following {found.name} ({found.id}).")
        found.verbose = verbose
        watch_job(place.target, found, screen, output=output and output.absolute())
