"""Plain tables for the terminal."""

import re
from collections.abc import Sequence

import click


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], *, if_empty: str = ""
) -> None:
    """A row is never wrapped or cut, so that an ID can always be copied."""
    from cuda_farm.jobs.display import printable

    if not rows:
        if if_empty:
            click.echo(f"\n{if_empty}")
        return
    # A line break in a name could otherwise hide its row's other cells, or pass for a new row.
    lines = [
        [printable(re.sub(r"[\t\n\r]", " ", cell)) for cell in row] for row in (headings, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo()
    for cells in lines:
        line = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        click.secho(line.rstrip(), bold=cells is lines[0])
