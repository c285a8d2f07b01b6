"""cuda-farm run"""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from cuda_farm.cli.options import json_option, target_options, verbose_option
from cuda_farm.farm.target import Target

_AFTER_DASHES = "words after --"


class _Run(click.Command):
    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        from cuda_farm.cli.spec_options import spec_options  # which other commands needn't load

        words, *own = super().get_params(ctx)
        return [words, *spec_options(), *own]

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from cuda_farm.cli.run_help import write_short_help

        write_short_help(ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = self._with_dashes_before_a_command(ctx, args)
        ctx.meta[_AFTER_DASHES] = len(args) - args.index("--") - 1 if "--" in args else 0
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = f"A script's own options go after `--`, as in: -- {error.option_name}"
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None

    def _with_dashes_before_a_command(self, ctx: click.Context, args: list[str]) -> list[str]:
        """In `run python train.py --lr 1`, all that follows `python` is the command's."""
        parser = self.make_parser(ctx)
        parser.allow_interspersed_args = False
        try:
            command = list(parser.parse_args(list(args))[0]["words"])
        except (click.UsageError, TypeError):  # which the real parse reports; or there are no words
            return args
        before = args[: len(args) - len(command)]
        is_installed = bool(command) and "/" not in command[0] and shutil.which(command[0])
        if "--" in before or not is_installed or _is_script_or_bundle(command[0]):
            return args
        ours = {
            flag for each in self.get_params(ctx) for flag in (*each.opts, *each.secondary_opts)
        }
        for word in command:
            if word.startswith("--") and word.partition("=")[0] in (*ours, "--"):
                raise click.UsageError(
                    f"{word} could be for cuda-farm or for {command[0]}. Write: "
                    f"cuda-farm run [OUR OPTIONS] -- {command[0]} [ITS ARGUMENTS]",
                    ctx,
                )
        return [*before, "--", *command]


def _whole_help(ctx: click.Context, _: click.Parameter, is_wanted: bool) -> None:
    if is_wanted:
        from cuda_farm.cli.run_help import whole_help

        click.echo(whole_help(ctx))
        ctx.exit()


@click.command(cls=_Run)
@click.argument("words", nargs=-1, metavar="[WHAT] [-- ARGS]")
@click.option("--local", is_flag=True, help="Run on this machine, with no AWS account.")
@click.option("--dry-run", is_flag=True, help="Show its files, fleet and price; start nothing.")
@click.option("--detach", is_flag=True, help="Submit, and don't wait.")
@click.option(
    "-y", "--yes", is_flag=True, help="Don't ask before a large upload, or to send variables."
)
@verbose_option
@json_option
@click.option(
    "--help-all",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_whole_help,
    help="Show every option, and exit.",
)
@target_options
def run(
    target: Target,
    words: tuple[str, ...],
    local: bool,
    dry_run: bool,
    detach: bool,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a job, show its log and download its outputs.

    Your own code runs in a copy of its project. WHAT is one of:

    \b
      train.py, go.sh   a script, which runs in this folder
      train.sbatch      a Slurm batch script, with its #SBATCH lines
      -m pkg.train      a module, likewise
      -- COMMAND...     any command, likewise
      study.ipynb       a notebook, with ARGS as its parameters
      job.yaml          a file that holds these options
      gpu_test          a bundled job, or a folder with an OpenJD template
    """
    from cuda_farm.cli.spec_options import with_dictionaries
    from cuda_farm.cli.watch import refuse_local_detach, start_and_watch

    options = with_dictionaries(options) | _what_to_run(words, options)
    if dry_run:
        refuse_local_detach(local=local, detach=detach)
        _preview(target, options, local=local, as_json=as_json)
        return
    start_and_watch(
        target,
        lambda place, screen: place.run(
            detach=detach,
            yes=screen.confirmer(yes=yes),
            on_event=screen.display,
            **options,
        ),
        local=local,
        detach=detach,
        as_json=as_json,
    )


def _preview(target: Target, options: dict[str, Any], *, local: bool, as_json: bool) -> None:
    from cuda_farm.cli.screen import open_farm_or_local, open_screen

    with open_screen(as_json=as_json) as screen:
        place = open_farm_or_local(target, local=local)
        preview = place.run(dry_run=True, on_event=screen.display, **options)
        if options["verbose"] and (lines := "\n".join(preview.file_lines())):
            screen.display.say(lines)
        screen.display.say("This was a dry run. Nothing was uploaded or started.", style="bold")
        screen.print_json(preview.as_json())


def _what_to_run(words: tuple[str, ...], options: dict[str, Any]) -> dict[str, Any]:
    is_all_after_dashes = len(words) <= click.get_current_context().meta[_AFTER_DASHES]
    # Before a program's name, NAME=VALUE is a variable. Otherwise it is an override.
    first = next((word for word in words if not re.match(r"[+~]*[\w./@-]+=\S*$", word)), "-")
    is_resumed_as_before = options["resume"] and first.startswith("-")
    if options["module"] or not words or is_resumed_as_before:
        return {"args": words}
    if is_all_after_dashes and not _is_script_or_bundle(words[0]):
        return {"command": words}
    return {"what": words[0], "args": words[1:]}


def _is_script_or_bundle(word: str) -> bool:
    """`--` may also come before those. A shell would run only an executable file, by its path."""
    from cuda_farm.core.errors import FarmError
    from cuda_farm.jobs.planning.bundle import find_bundle

    if word.lower().endswith((".py", ".sh", ".ipynb", ".sbatch", ".slurm")) and (
        " " not in word or Path(word[:255]).exists()
    ):
        return not ("/" in word and os.access(word, os.X_OK))
    with suppress(FarmError, OSError):
        return bool(find_bundle(word))
    return False
