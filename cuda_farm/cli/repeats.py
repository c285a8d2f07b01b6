"""Refuses an option that takes one value and is given two. Click would keep the last."""

from collections import Counter
from contextlib import suppress

import click


def refuse_repeats(command: click.Command, words: list[str], parent: click.Context) -> None:
    context = click.Context(command, parent, info_name=command.name, resilient_parsing=True)
    rest: list[str] = []
    with suppress(click.NoSuchOption, click.BadOptionUsage):  # which the command itself reports
        _, rest, given = command.make_parser(context).parse_args(list(words))
        for option, count in Counter(given).items():
            is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if is_single and count > 1:
                problem = f"{option.opts[-1]} takes one value, and is given {count}. Keep one."
                raise click.UsageError(problem, context)
    if rest and isinstance(command, click.Group) and rest[0] in command.commands:
        refuse_repeats(command.commands[rest[0]], rest[1:], context)
