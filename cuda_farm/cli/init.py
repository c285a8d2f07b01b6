"""cuda-farm init"""

from pathlib import Path

import click

from cuda_farm.shell import shell_line


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a project to edit: farm.yaml, the app and the bundles."""
    from cuda_farm.scaffold import write_project

    written, kept = write_project(folder)
    click.echo(f"Wrote {len(written)} files in {folder}.")
    for path in kept:
        click.echo(f"Kept your own {path}.")
    click.echo(f"Next: {shell_line(['cd', str(folder)])}, edit farm.yaml, and run cuda-farm up")
