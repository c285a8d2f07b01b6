"""cuda-farm follow, cancel, logs, ls and get"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cuda_farm.cli.options import json_option, target_options, verbose_option
from cuda_farm.core.console import counted, size_text
from cuda_farm.farm.target import Target

if TYPE_CHECKING:
    from cuda_farm.api import Job
    from cuda_farm.cli.screen import Screen

_REF = "REF is a job's ID, the start of one, or its output folder."
_PROVISIONAL = "A provisional checkpoint is the program's first save, which may not be complete."


@contextmanager
def _opened(target: Target, ref: str, *, as_json: bool = False) -> Iterator[tuple["Job", "Screen"]]:
    from cuda_farm.cli.screen import open_farm_or_local, open_screen
    from cuda_farm.jobs.history.references import is_local

    with open_screen(as_json=as_json) as screen:
        yield open_farm_or_local(target, local=is_local(ref)).job(ref), screen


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


@click.command(epilog=_REF)
@click.argument("ref")
@target_options
def cancel(target: Target, ref: str) -> None:
    """Stop a job, keeping its work."""
    with _opened(target, ref) as (job, screen):
        if (status := job.status) not in ("pending", "running"):
            screen.display.say(f"{job.name} ({job.id}) has already ended: {status}.")
            return
        job.cancel()
        screen.display.say(
            f"Cancelling {job.name} ({job.id}). Its tasks get time to save their work.\n"
            f"To wait for that, and fetch what it has: {target.command('follow', job.id)}"
        )


@click.command(epilog=_REF)
@click.argument("ref")
@click.option("--tail", type=click.IntRange(min=0), metavar="N", help="Only the last N lines.")
@click.option("--trial", metavar="NAME", help="One trial's own log, as of its last sync.")
@target_options
def logs(target: Target, ref: str, tail: int | None, trial: str | None) -> None:
    """Print a job's log so far."""
    with _opened(target, ref) as (job, screen):
        if text := job.logs(tail=tail, trial=trial):
            screen.display.say(text.removesuffix("\n"))


@click.command(epilog=_REF)
@click.argument("ref")
@json_option
@target_options
def ls(target: Target, ref: str, as_json: bool) -> None:
    """List what a job has so far: outputs, logs and checkpoints."""
    with _opened(target, ref, as_json=as_json) as (job, screen):
        status, files = job.status, job.ls()
        if as_json:
            screen.print_json({"id": job.id, "status": status, "files": list(map(asdict, files))})
            return
        lines = [
            f"{size_text(file.size):>10}  {_shown(file.path)}{'  (provisional)' * file.provisional}"
            for file in files
        ]
        total = size_text(sum(file.size for file in files))
        lines.append(f"{job.name} ({job.id}): {status}, {counted(len(files), 'file')}, {total}.")
        lines += [_PROVISIONAL] if any(file.provisional for file in files) else []
        screen.display.say("\n".join(lines))


@click.command(epilog=_REF)
@click.argument("ref")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Fetch into this folder.  [default: where `run` would]",
)
@target_options
def get(target: Target, ref: str, paths: tuple[str, ...], output: Path | None) -> None:
    """Fetch what a job has so far, and only what has changed.

    PATH is a file, a folder or a pattern, as `ls` shows it or from inside each trial's folder.
    """
    from cuda_farm.jobs.history.job_files import chosen

    with _opened(target, ref) as (job, screen):
        job.on_event = screen.display
        with screen.display.live():
            folder = job.get(*paths, output=output)
            files = {file.path: file for file in job.ls()}
        if not (folder and files):
            screen.display.say(f"{job.name} ({job.id}) has no files so far.")
            return
        names = chosen(files, paths)
        screen.display.say(f"Outputs: {folder} ({counted(len(names), 'file')})")
        if any(files[name].provisional for name in names):
            screen.display.say(_PROVISIONAL, style="yellow")


def _shown(path: str) -> str:
    return click.format_filename(path).replace("\n", "\\n")
