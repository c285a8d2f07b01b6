"""The two helps of `cuda-farm run`: one screen for every day, and all of the options."""

import textwrap

import click

from cuda_farm.spec.fields import Trait
from cuda_farm.spec.run_spec import fields_with

_OPENING = (
    "Run a job, show its log and download its outputs. WHAT is a script, a notebook, an sbatch "
    "script or a job file. Or put any command after `--`."
)


def write_short_help(ctx: click.Context, formatter: click.HelpFormatter) -> None:
    everyday, others = _options(ctx)
    ctx.command.format_usage(ctx, formatter)
    with formatter.indentation():
        formatter.write_text(_OPENING)
    _write_section("Everyday options", everyday, ctx, formatter)
    names = " ".join(max(each.opts, key=len) for each in others if "help" not in str(each.name))
    lines = textwrap.wrap(f"--help-all explains these too: {names}", 80, break_on_hyphens=False)
    formatter.write("\n".join(lines))


def whole_help(ctx: click.Context) -> str:
    formatter = ctx.make_formatter()
    ctx.command.format_usage(ctx, formatter)
    ctx.command.format_help_text(ctx, formatter)
    for title, options in zip(("Everyday options", "Other options"), _options(ctx), strict=True):
        _write_section(title, options, ctx, formatter)
    return formatter.getvalue().rstrip()


def _options(ctx: click.Context) -> tuple[list[click.Option], list[click.Option]]:
    names = ["local", *(field.keyword for field in fields_with(Trait.EVERYDAY)), "detach"]
    options = {p.name: p for p in ctx.command.get_params(ctx) if isinstance(p, click.Option)}
    return [options.pop(name) for name in names], list(options.values())


def _write_section(
    title: str, options: list[click.Option], ctx: click.Context, formatter: click.HelpFormatter
) -> None:
    with formatter.section(title):
        formatter.write_dl([row for each in options if (row := each.get_help_record(ctx))])
