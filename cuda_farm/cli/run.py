"""cuda-farm run"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from cuda_farm.cli.options import json_option, target_options, typed_parameters, verbose_option
from cuda_farm.farm.target import Target

_AFTER_DASHES = "words after --"


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_AFTER_DASHES] = len(args) - args.index("--") - 1 if "--" in args else 0
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = f"A script's own options go after `--`, as in: -- {error.option_name}"
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None


@click.command(cls=_Run)
@click.argument("words", nargs=-1, metavar="[WHAT] [-- ARGS]")
@click.option("-m", "--module", metavar="MODULE", help="Run it as `python -m` does.")
@click.option("-p", "--parameter", "assignments", multiple=True, metavar="K=V", help="A parameter.")
@click.option("--local", is_flag=True, help="Run on this machine, with no AWS account.")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the outputs go.  [default: a new folder under runs/]",
)
@click.option("--name", metavar="TEXT", help="For lists, reports and its output folder.")
@click.option(
    "--metric", "metrics", multiple=True, metavar="NAME=REGEX", help="One that is only printed."
)
@click.option("--image", metavar="REF", help="A container image to run in.")
@click.option("--extra", multiple=True, metavar="NAME", help="Optional dependencies to install.")
@click.option("--data", metavar="SOURCE", help="A folder, an S3 address, or a job's REF:PATH.")
@click.option("--include", multiple=True, metavar="GLOB", help="Also upload these files.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Don't upload these.")
@click.option("--workdir", metavar="DIR", help="The folder to run in.")
@click.option("--resume", metavar="REF", help="Continue a job's ID, or a local run's folder.")
@click.option("--replace-args", is_flag=True, help="Keep none of its arguments or variables.")
@click.option(
    "--on-resume", default="", metavar="ARGS", help="Added only when a checkpoint was restored."
)
@click.option(
    "--retries",
    type=click.IntRange(min=0),
    metavar="N",
    help="Interruptions to survive.  [default: 20 on spot]",
)
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Workers for a sweep.")
@click.option(
    "--max-hours",
    type=click.FloatRange(min=0, min_open=True),
    metavar="H",
    help="Stop after this long, ready to resume.",
)
@click.option("--env", "variables", multiple=True, metavar="K=V", help="An environment variable.")
@click.option(
    "--secret", "secrets", multiple=True, metavar="K=NAME", help="One from Secrets Manager."
)
@click.option("--detach", is_flag=True, help="Submit, and don't wait.")
@click.option("--gpus", type=click.IntRange(min=0), metavar="N", help="GPUs a worker; 0 for CPU.")
@click.option(
    "--gpu-memory",
    type=click.FloatRange(min=0, min_open=True),
    metavar="GIB",
    help="The least memory of each GPU.",
)
@click.option("--fleet", metavar="KEY", help="Use only this fleet of farm.yaml.")
@click.option(
    "--nodes", type=click.IntRange(min=1), metavar="N", help="Own machines for one program."
)
@click.option("-y", "--yes", is_flag=True, help="Don't ask before large or unnamed uploads.")
@verbose_option
@json_option
@target_options
def run(
    target: Target,
    words: tuple[str, ...],
    assignments: tuple[str, ...],
    variables: tuple[str, ...],
    secrets: tuple[str, ...],
    metrics: tuple[str, ...],
    local: bool,
    detach: bool,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a job, show its log and download its outputs.

    Your own code runs in a copy of its project. WHAT is one of:

    \b
      train.py, go.sh   a script, which runs in its own folder
      -m pkg.train      a module, which runs in this folder
      -- COMMAND...     any command, likewise
      study.ipynb       a notebook, with ARGS as its parameters
      job.yaml          a file that holds these options
      gpu_test          a bundled job, or a folder with an OpenJD template
    """
    from cuda_farm.cli.watch import start_and_watch
    from cuda_farm.spec.metric_patterns import named_pattern
    from cuda_farm.spec.settings import assignment

    options |= _what_to_run(words, options) | {
        "parameters": typed_parameters(assignments),
        "env": dict(assignment("--env", word) for word in variables),
        "metrics": dict(map(named_pattern, metrics)),
        "secrets": dict(assignment("--secret", word) for word in secrets),
    }
    start_and_watch(
        target,
        lambda place, screen: place.run(
            detach=detach,
            yes=screen.asker(yes=yes),
            on_event=screen.display,
            **options,
        ),
        local=local,
        detach=detach,
        as_json=as_json,
    )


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

    if word.lower().endswith((".py", ".sh", ".ipynb")) and (
        " " not in word or Path(word[:255]).exists()
    ):
        return not ("/" in word and os.access(word, os.X_OK))
    with suppress(FarmError, OSError):
        return bool(find_bundle(word))
    return False
