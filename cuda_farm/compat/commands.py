"""Adapters for the functions behind the commands of d348f9a. Each exits with the job's result."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cuda_farm.cli.options import typed_parameters
from cuda_farm.cli.screen import Screen, open_screen
from cuda_farm.cli.watch import close, refuse_local_detach, see_through, watch_job
from cuda_farm.compat.run_request import RunOptions, request_for
from cuda_farm.farm.queue import Queue
from cuda_farm.farm.target import Target
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.ending import Ending
from cuda_farm.jobs.history.output_folders import Outputs
from cuda_farm.jobs.local.destination import OnThisMachine
from cuda_farm.jobs.remote.destination import OnFarm
from cuda_farm.jobs.remote.job import RemoteJob
from cuda_farm.jobs.request import Request
from cuda_farm.jobs.result import Result
from cuda_farm.jobs.start import confirmation, start_job


def start(target: Target, typed: str, options: RunOptions, *, on_success: str = "") -> None:
    _run(target, replace(request_for(typed, options), advice_on_success=on_success), options)


def here(typed: str, options: RunOptions, *, on_success: str = "") -> None:
    start(Target(), typed, replace(options, local=True, detach=False), on_success=on_success)


def on_farm(target: Target, typed: str, options: RunOptions, *, on_success: str = "") -> None:
    start(target, typed, replace(options, local=False), on_success=on_success)


def build_recipe(
    target: Target,
    typed: str,
    options: RunOptions,
    *,
    channel: str | None,
    architectures: str | None,
) -> None:
    from cuda_farm.jobs.planning.build import build_request, find_recipe

    request = build_request(
        target,
        find_recipe(typed),
        channel=channel,
        architectures=architectures,
        parameters=typed_parameters(options.assignments),
    )
    _run(target, request, options)


def _run(target: Target, request: Request, options: RunOptions) -> None:
    refuse_local_detach(local=options.local, detach=options.detach)
    destination = OnThisMachine(detach=False) if options.local else OnFarm(target)
    with open_screen() as screen:
        with screen.display.live():
            confirm = asker(screen.display, options)
            job = start_job(request, destination, emit=screen.display, confirm=confirm)
        job.verbose = options.verbose
        see_through(target, job, screen, detach=options.detach)


def asker(display: Display, options: RunOptions) -> Callable[[str], None]:
    return confirmation(Screen(display=display).asker(yes=options.yes))


def watch(
    target: Target,
    queue: Queue,
    job_id: str,
    display: Display,
    *,
    verbose: bool,
    folder: Path | None = None,
    on_success: str = "",
) -> None:
    job = RemoteJob(queue, job_id, job_id, advice_on_success=on_success)
    job.verbose = verbose
    watch_job(target, job, Screen(display=display), output=folder)


def finish(
    display: Display,
    result: Ending,
    outputs: list[Outputs],
    advice: str = "",
    *,
    resumable_as: str | None = None,
) -> None:
    output = outputs[0].path if outputs else None
    whole = Result.of("", result, outputs, output=output, resumable_as=resumable_as, advice=advice)
    close(Screen(display=display), whole)
