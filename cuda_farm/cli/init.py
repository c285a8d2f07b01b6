"""cuda-farm init"""

from pathlib import Path

import click

from cuda_farm.core.console import counted
from cuda_farm.core.shell import shell_line


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--upgrade", is_flag=True, help="Refresh the files that you haven't changed.")
def init(folder: Path, upgrade: bool) -> None:
    """Write a project to edit: farm.yaml, the app and the bundles."""
    from cuda_farm.project.scaffold import write_project

    if upgrade:
        _upgrade(folder)
        return
    written, kept = write_project(folder)
    click.echo(f"Wrote {len(written)} files in {folder}.")
    for path in kept:
        click.echo(f"Kept your own {path}.")
    click.echo(f"Next: {shell_line(['cd', str(folder)])}, edit farm.yaml, and run cuda-farm up")


def _upgrade(folder: Path) -> None:
    from cuda_farm.project.locations import shipped_project
    from cuda_farm.project.upgrade import upgrade_project

    done = upgrade_project(folder)
    counts = {"Refreshed": done.refreshed, "added": done.added, "removed": done.removed}
    if any(counts.values()):
        parts = (f"{verb} {counted(len(names), 'file')}" for verb, names in counts.items())
        click.echo(f"{', '.join(parts)}.")
    else:
        click.echo("There was nothing to refresh.")
    for name in done.changed:
        click.echo(
            f"Kept {name}, which you changed{'; ours is newer too' * (name in done.behind)}."
        )
    for name in done.deleted:
        click.echo(f"Left out {name}, which you deleted. `cuda-farm init` brings it back.")
    if done.holds_back_stacks:
        click.echo(
            "Kept all of stacks/ as it was. The constructs are now in cuda_farm.constructs, so "
            "refreshing it would drop your changes from the next deployment."
        )
    for bundle in done.held_bundles:
        click.echo(
            f"Kept the rest of {bundle} as it was too, apart from its runtime: your script may not "
            "work with our newer ones."
        )
    if done.behind:
        click.echo(f"To merge ours by hand, compare with {shipped_project()}")
    if done.changes_the_farm:
        click.echo("Next: run cuda-farm up there, so that the farm gets the changes too.")


def warn_if_outdated() -> None:
    """For the commands that run the project's CDK app."""
    from cuda_farm.project.locations import find_project
    from cuda_farm.project.upgrade import outdated_notice

    if notice := outdated_notice(find_project() / "stacks"):
        click.secho(notice, fg="yellow", err=True)
