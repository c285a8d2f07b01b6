"""cuda-farm follow, cancel, logs, ls and get"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cuda_farm.cli.options import REF_HELP, REMOVED, json_option, target_options, verbose_option
from cuda_farm.core.console import counted, size_text
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.target import Target

if TYPE_CHECKING:
    from cuda_farm.api import Farm, Job, Local
    from cuda_farm.cli.screen import Screen

_PROVISIONAL = "A provisional checkpoint is the program's first save, which may not be complete."


@contextmanager
def opened(target: Target, ref: str, *, as_json: bool = False) -> Iterator[tuple["Job", "Screen"]]:
    from cuda_farm.cli.references import open_jobs
    from cuda_farm.cli.screen import open_screen

    with open_screen(as_json=as_json) as screen:
        yield open_jobs(target, [ref])[1][0], screen


@click.command(epilog=REF_HELP)
@click.argument("ref", required=False)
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
    target: Target, ref: str | None, output: Path | None, verbose: bool, as_json: bool
) -> None:
    """Reattach to a job, and download its outputs.

    The log is shown from its start. Without REF, this follows the farm's newest job.
    """
    from cuda_farm.cli.references import open_jobs
    from cuda_farm.cli.screen import open_farm, open_screen
    from cuda_farm.cli.watch import watch_job
    from cuda_farm.jobs.retry import with_retries

    def opened() -> "tuple[Farm | Local, list[Job]]":
        return open_jobs(target, [ref]) if ref is not None else (f := open_farm(target), [f.job()])

    with open_screen(as_json=as_json) as screen:
        with (display := screen.display).live():
            place, [found] = with_retries(opened, display)
        display.say(f"Following {found.name} ({found.id}).")
        with_retries(lambda: _say_if_removed(found, screen), display)
        found.verbose = verbose
        watch_job(place.target, found, screen, output=output and output.absolute())


@click.command(epilog=REF_HELP)
@click.argument("ref")
@target_options
def cancel(target: Target, ref: str) -> None:
    """Stop a job, keeping its work."""
    with opened(target, ref) as (job, screen):
        if (status := job.status) not in ("pending", "running"):
            screen.display.say(f"{job.name} ({job.id}) has already ended: {status}.")
            return
        job.cancel()
        screen.display.say(
            f"Cancelling {job.name} ({job.id}). Its tasks get time to save their work.\n"
            f"To wait for that, and fetch what it has: {target.command('follow', job.id)}"
        )


@click.command(epilog=REF_HELP)
@click.argument("ref")
@click.option("-f", "--follow", is_flag=True, help="Go on printing it until the job ends.")
@click.option("--tail", type=click.IntRange(min=0), metavar="N", help="Only the last N lines.")
@click.option("--since", metavar="WHEN", help="Only the lines since: 10m, 2h, 14:30 or a date.")
@click.option("-t", "--timestamps", is_flag=True, help="Start each line with its time.")
@click.option("--step", metavar="NAME", help="Only the lines of one step of a pipeline.")
@click.option("--trial", metavar="NAME", help="One trial's own log, as of its last sync.")
@json_option
@target_options
def logs(
    target: Target,
    ref: str,
    follow: bool,
    tail: int | None,
    since: str | None,
    timestamps: bool,
    step: str | None,
    trial: str | None,
    as_json: bool,
) -> None:
    """Print a job's log so far.

    With both -f and --json, each line is a JSON document of its own.
    """
    from cuda_farm.cli.screen import stderr_display
    from cuda_farm.cli.watch import INTERRUPTED
    from cuda_farm.jobs.logs import no_times_in_trial

    if timestamps and trial is not None:
        raise no_times_in_trial("--timestamps")
    with opened(target, ref, as_json=as_json and not follow) as (job, screen):
        job.on_event = stderr_display()
        batches = job.log_batches(tail, trial, since, step=step, follow=follow)
        if screen.json_stream:
            lines = [line.as_json() for batch in batches for line in batch]
            screen.print_json({"id": job.id, "name": job.name, "lines": lines})
            return
        try:
            for batch in takewhile(lambda _: not screen.display.is_closed, batches):
                if as_json:
                    texts = [json.dumps(line.as_json()) for line in batch]
                else:
                    texts = [line.with_time() if timestamps else line.text for line in batch]
                if texts:
                    screen.display.say("\n".join(texts))
        except KeyboardInterrupt:
            raise click.exceptions.Exit(INTERRUPTED) from None


@click.command(epilog=REF_HELP)
@click.argument("ref")
@json_option
@target_options
def ls(target: Target, ref: str, as_json: bool) -> None:
    """List what a job has so far: outputs, logs and checkpoints."""
    with opened(target, ref, as_json=as_json) as (job, screen):
        status, files, is_removed = job.status, job.ls(), _say_if_removed(job, screen)
        if as_json:
            screen.print_json(
                {
                    "id": job.id,
                    "status": status,
                    "removed": is_removed,
                    "files": list(map(asdict, files)),
                }
            )
            return
        lines = [
            f"{size_text(file.size):>10}  {_shown(file.path)}{'  (provisional)' * file.provisional}"
            for file in files
        ]
        total = size_text(sum(file.size for file in files))
        lines.append(f"{job.name} ({job.id}): {status}, {counted(len(files), 'file')}, {total}.")
        lines += [_PROVISIONAL] if any(file.provisional for file in files) else []
        screen.display.say("\n".join(lines))


@click.command(epilog=REF_HELP)
@click.argument("ref")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Fetch into this folder.  [default: where `run` would]",
)
@json_option
@target_options
def get(
    target: Target, ref: str, paths: tuple[str, ...], output: Path | None, as_json: bool
) -> None:
    """Fetch what a job has so far, and only what has changed.

    PATH is a file, a folder or a pattern, as `ls` shows it or from inside each trial's folder.
    In a pipeline, a step's name may come first.
    """
    from cuda_farm.jobs.history.job_files import chosen

    with opened(target, ref, as_json=as_json) as (job, screen):
        job.on_event = screen.display
        is_removed = _say_if_removed(job, screen)
        with screen.display.live():
            folder = job.get(*paths, output=output)
            files = {file.path: file for file in job.ls()}
        if is_removed and not files:
            raise FarmError("It delivered no files, so there are none to get.")
        wanted = [files[name] for name in sorted(chosen(files, paths))] if folder and files else []
        screen.print_json(
            {"id": job.id, "output": folder and str(folder), "files": list(map(asdict, wanted))}
        )
        if not wanted:
            screen.display.say(f"{job.name} ({job.id}) has no files so far.")
            return
        screen.display.say(f"Outputs: {folder} ({counted(len(wanted), 'file')})")
        if any(file.provisional for file in wanted):
            screen.display.say(_PROVISIONAL, style="yellow")


def _say_if_removed(job: "Job", screen: "Screen") -> bool:
    if is_removed := job.is_removed:
        screen.display.say(f"{job.name} ({job.id}): {REMOVED}", style="yellow")
    return is_removed


def _shown(path: str) -> str:
    return click.format_filename(path).replace("\n", "\\n")
