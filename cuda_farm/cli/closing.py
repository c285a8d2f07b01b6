"""The last lines of `run` and `follow`: the outputs, how it ended, and the command to type next."""

from typing import NoReturn

import click

from cuda_farm.api import Result
from cuda_farm.cli.screen import Screen
from cuda_farm.core.console import counted
from cuda_farm.farm.target import Target
from cuda_farm.jobs.history.references import is_local
from cuda_farm.report.restarts import restart_lines
from cuda_farm.report.steps.summary import trials_that_ran

_COLOURS = {"succeeded": "green", "stopped": "yellow", "partial": "yellow", "cancelled": "yellow"}


def finish(target: Target, screen: Screen, result: Result) -> NoReturn:
    """Exits with the job's result."""
    say = screen.display.say
    say("")
    for output in result.outputs:
        say(f"Outputs: {output.path} ({counted(output.files, 'file')})")
    if result.report:
        say(f"Report: {result.report}")
    if not is_local(result.id):  # which neither waits for a worker nor sets one up
        say(f"Time: {result.time}")
    for line in restart_lines(trials_that_ran(result.steps, result.trials)):
        say(line)
    if result.last_lines:
        say("\n  ".join(["Last lines of the log:", *result.last_lines]))
    colour = _COLOURS.get(result.status, "red")
    say(result.reason or f"{result.status.capitalize()}.", style=f"bold {colour}")
    for line in filter(
        None, [result.advice or _how_to_look(target, result), _how_to_go_on(target, result)]
    ):
        say(line)
    screen.print_json(result.as_json())
    raise click.exceptions.Exit(result.exit_status)


def _how_to_look(target: Target, result: Result) -> str:
    if result.status == "diverged":
        return f"To see its metrics: {target.command('show', result.id)}"
    if result.status not in ("failed", "partial"):
        return ""
    failed = [t["name"] for t in result.trials if t["status"] == "failed" and t.get("attempts")]
    trial = ["--trial", failed[0]] if failed and result.trials[1:] else []
    return f"To see its log: {target.command('logs', result.id, *trial)}"


def _how_to_go_on(target: Target, result: Result) -> str:
    if not result.resume:
        return ""
    place = ["--local"] if is_local(result.id) else []
    return f"To continue: {target.command('run', *place, '--resume', result.resume)}"
