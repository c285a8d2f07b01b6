"""What `run` and `follow` share: watching a job to its end, and the closing report."""

from contextlib import suppress
from pathlib import Path

import click

from cuda_farm.aws import AWS_ERRORS
from cuda_farm.cli.options import Target
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.download import download_outputs
from cuda_farm.jobs.follow import Follower
from cuda_farm.jobs.interrupts import Interrupts
from cuda_farm.jobs.output_folders import Outputs, read_summary
from cuda_farm.jobs.patience import patiently
from cuda_farm.jobs.queue import Queue
from cuda_farm.jobs.result import JobResult
from cuda_farm.jobs.resume import is_stored
from cuda_farm.shell import shell_line
from cuda_farm.worker.console import counted
from cuda_farm.worker.layout import REPORT

POLL_SECONDS = 1
INTERRUPTED = 130
_ENDINGS = {
    "SUCCEEDED": ("Succeeded", "green"),
    "CANCELED": ("Cancelled", "yellow"),
}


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
    """Exits with the job's result."""
    follower = Follower(queue, job_id, display, verbose=verbose)
    again = target.command("follow", job_id, *(["--output", str(folder)] if folder else []))
    try:
        with display.live():
            _follow(follower, display)
            result = patiently(follower.result, display)
            outputs = patiently(
                lambda: download_outputs(queue, follower.job, display, folder=folder), display
            )
    except KeyboardInterrupt:
        display.say(f"Detached. To come back to the job: {again}")
        raise click.exceptions.Exit(INTERRUPTED) from None
    except Exception:
        display.say(f"The job isn't affected by the error below. To come back to it: {again}")
        raise
    can_resume = "Resume" in follower.job.get("parameters", {})
    if can_resume and not result.succeeded:
        with suppress(*AWS_ERRORS):  # it is only a hint
            can_resume = is_stored(queue, job_id)
    advice = on_success if result.succeeded else ""
    finish(display, result, outputs, advice, resumable_as=job_id if can_resume else None)


def _follow(follower: Follower, display: Display) -> None:
    def pause(seconds: float) -> None:
        if display.is_closed:  # nobody is watching, as after `| head`
            raise KeyboardInterrupt
        interrupts.sleep(seconds)
        if interrupts.take() and _wants_cancel(display):
            patiently(follower.cancel, display)
            display.say("Cancelling. Its tasks get time to save their work.")

    with Interrupts() as interrupts:
        while not follower.is_done:
            behind = patiently(follower.poll, display, pause)
            pause(0 if behind or follower.is_done else POLL_SECONDS)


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


def finish(
    display: Display,
    result: JobResult,
    outputs: list[Outputs],
    advice: str = "",
    *,
    resumable_as: str | None = None,
) -> None:
    """Prints the closing report, with a failure's reason last, and exits with the job's result."""
    ending, colour = _ENDINGS.get(result.status, ("Failed", "red"))
    summary = read_summary(outputs[0].path) if outputs and result.status != "CANCELED" else {}
    display.say("")
    for output in outputs:
        display.say(f"Outputs: {output.path} ({counted(output.files, 'file')})")
        if summary and (output.path / REPORT).is_file():
            display.say(f"Report: {output.path / REPORT}")
    display.say(f"Time: {result.phases}")
    reason, last_lines = result.reason, result.last_lines
    # The step that fails such a job only repeats its summary.
    if summary.get("status") == ("stopped" if result.succeeded else "failed"):
        reason, last_lines = summary.get("reason", reason), []
    if last_lines:
        display.say("\n  ".join(["Last lines of the log:", *last_lines]))
    has_more_to_do = not summary or any(
        trial.get("status") == "stopped" or (trial.get("has_checkpoint") and trial.get("reason"))
        for trial in summary.get("trials", [])
    )
    if resumable_as and has_more_to_do and (summary or not result.succeeded):
        display.say(f"To continue, run it again with {shell_line(['--resume', resumable_as])}")
    display.say(reason or f"{ending}.", style=f"bold {colour}")
    if advice:
        display.say(advice)
    raise click.exceptions.Exit(0 if result.succeeded else 1)
