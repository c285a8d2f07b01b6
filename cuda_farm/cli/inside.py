"""cuda-farm stack and exec"""

import sys
from dataclasses import asdict

import click

from cuda_farm.cli.job_commands import opened
from cuda_farm.cli.options import REF_HELP, json_option, target_options
from cuda_farm.core.console import duration
from cuda_farm.core.errors import FarmError
from cuda_farm.core.live_records import EXEC_SECONDS
from cuda_farm.farm.target import Target

_trial_option = click.option(
    "--trial", metavar="NAME", help="One trial of a sweep. In a pipeline, STEP or STEP/TRIAL."
)


@click.command(epilog=REF_HELP)
@click.argument("ref")
@click.option("--seconds", type=float, metavar="N", help="Show where N seconds of its time go.")
@_trial_option
@json_option
@target_options
def stack(
    target: Target, ref: str, seconds: float | None, trial: str | None, as_json: bool
) -> None:
    """Show where each process of a running job is."""
    with opened(target, ref, as_json=as_json) as (job, screen):
        stacks = job.stack(seconds=seconds, trial=trial)
        if not as_json:
            screen.display.say(str(stacks))
        screen.print_json({"id": job.id} | asdict(stacks))


class _Exec(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "The command goes after `--`, as in: cuda-farm exec REF -- ls -l"
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None


@click.command("exec", cls=_Exec, epilog=REF_HELP)
@click.argument("ref")
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@_trial_option
@click.option(
    "--timeout",
    type=float,
    default=EXEC_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="End the command after this long.",
)
@click.option("--release", is_flag=True, help="Then end the hold of a failed trial.")
@json_option
@target_options
def execute(
    target: Target,
    ref: str,
    command: tuple[str, ...],
    trial: str | None,
    timeout: float,
    release: bool,
    as_json: bool,
) -> None:
    """Run a command in a running or held trial's folder and environment.

    It takes no input. Its output comes when it ends, and its exit status is this one's.
    """
    from cuda_farm.cli.watch import INTERRUPTED
    from cuda_farm.jobs.display import printable
    from cuda_farm.jobs.inside import Executed

    if not (command or release):
        raise FarmError(f"Give the command to run, as in: cuda-farm exec {ref} -- nvidia-smi")
    with opened(target, ref, as_json=as_json) as (job, screen):
        try:
            done = job.exec(command, trial=trial, timeout=timeout) if command else Executed(0)
        except KeyboardInterrupt:
            note = f"If the command had started, it goes on, for {duration(timeout)} at most."
            done, release = Executed(INTERRUPTED, notes=[note]), False
        if not as_json:
            for text, stream in ((done.stdout, sys.stdout), (done.stderr, sys.stderr)):
                shown = "\n".join(map(printable, text.split("\n"))) if stream.isatty() else text
                click.echo(shown, stream, nl=False, color=True)
        for note in done.notes:
            click.secho(printable(note), err=True, fg="yellow")
        screen.print_json(asdict(done))
        if release:
            job.release(trial=trial)
            click.echo("The hold has ended.", err=True)
    raise click.exceptions.Exit(done.exit_status)
