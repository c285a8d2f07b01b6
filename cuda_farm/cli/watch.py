"""Shows a job until it ends, handles Ctrl-C, and prints the closing report."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from cuda_farm.api import Farm, Job, Local, Result
from cuda_farm.cli.closing import finish
from cuda_farm.cli.interrupts import Interrupts
from cuda_farm.cli.screen import Screen, open_farm_or_local, open_screen
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.target import Target
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.local.job import LocalJob
from cuda_farm.jobs.retry import with_retries

INTERRUPTED = 130


def start_and_watch(
    target: Target,
    start: Callable[[Farm | Local, Screen], Job],
    *,
    local: bool,
    detach: bool,
    as_json: bool = False,
) -> None:
    refuse_local_detach(local=local, detach=detach)
    with open_screen(as_json=as_json) as screen:
        place = open_farm_or_local(target, local=local)
        with screen.display.live():
            job = start(place, screen)
        watch_or_detach(place.target, job, screen, detach=detach)


def refuse_local_detach(*, local: bool, detach: bool) -> None:
    if local and detach:
        raise FarmError("--detach needs the farm: a local job ends with this command.")


def watch_or_detach(target: Target, job: Job, screen: Screen, *, detach: bool) -> None:
    """For a job that this command has started."""
    if isinstance(job, LocalJob):
        finish(target, screen, _watch_own_job(job, screen.display))
    elif detach:
        screen.display.say(
            f"To follow it and fetch its outputs: {target.command('follow', job.id)}"
        )
        _print_unfinished(screen, job)
    else:
        watch_job(target, job, screen)


def watch_job(target: Target, job: Job, screen: Screen, *, output: Path | None = None) -> NoReturn:
    """Exits with the job's result. Ctrl-C asks whether to leave the job running."""
    display = screen.display
    again = target.command("follow", job.id, *(["--output", str(output)] if output else []))

    def pause(seconds: float) -> None:
        if display.is_closed:  # nobody is watching, as after `| head`
            raise KeyboardInterrupt
        interrupts.sleep(seconds)
        if interrupts.take() and _wants_cancel(display):
            with_retries(job.cancel, display)
            display.say("Cancelling. Its tasks get time to save their work.")

    try:
        with display.live(), Interrupts() as interrupts:
            result = job.follow(display, verbose=job.verbose, pause=pause, output=output)
    except KeyboardInterrupt:
        display.say(f"Detached. To come back to the job: {again}")
        _print_unfinished(screen, job)
        raise click.exceptions.Exit(INTERRUPTED) from None
    except Exception:
        display.say(f"The job isn't affected by the error below. To come back to it: {again}")
        raise
    finish(target, screen, result)


def _watch_own_job(job: LocalJob, display: Display) -> Result:
    """A signal or a closed pipe cancels it."""
    is_stopping = False

    def pause(seconds: float) -> None:
        nonlocal is_stopping
        interrupts.sleep(seconds)
        if interrupts.take() or (display.is_closed and not is_stopping):
            (job.kill if is_stopping else job.cancel)()
            is_stopping = True
            display.say("Cancelling. Press Ctrl-C again to stop it at once.")

    with display.live(), Interrupts(also_on_termination=True) as interrupts:
        return job.follow(display, verbose=job.verbose, pause=pause)


def _print_unfinished(screen: Screen, job: Job) -> None:
    if screen.json_stream:
        screen.print_json(Result(id=job.id, status=job.status, output=job.output).as_json())


def _wants_cancel(display: Display) -> bool:
    """Raises KeyboardInterrupt to detach, which is also what no answer means."""
    answer = "d"
    # Another Ctrl-C must break into the question, so the usual handler is back for it.
    with display.paused(), Interrupts.suspended(), suppress(click.Abort):
        answer = click.prompt(
            "\n[d]etach and leave the job running, [c]ancel it, or [k]eep following?",
            default="d",
            value_proc=_first_letter,
        )
    if answer == "d":
        raise KeyboardInterrupt
    return answer == "c"


def _first_letter(typed: str) -> str:
    for word in ("detach", "cancel", "keep"):
        if word.startswith(typed.strip().lower()):
            return word[0]
    raise click.UsageError("Type d, c or k.")
