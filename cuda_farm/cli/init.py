"""cuda-farm init"""

from collections.abc import Sequence
from pathlib import Path

import click

from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import shell_line


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--copy",
    "copies",
    multiple=True,
    metavar="NAME",
    help="Also write this shipped bundle or recipe, to change or to start your own from.",
)
@click.option("--upgrade", is_flag=True, help="Refresh the files that you haven't changed.")
def init(folder: Path, copies: Sequence[str], upgrade: bool) -> None:
    """Write a project to edit: farm.yaml and the CDK app."""
    from cuda_farm.project.scaffold import write_project

    if upgrade:
        _upgrade(folder, copies)
        return
    written, kept = write_project(folder, copies)
    click.echo(f"Wrote {counted(len(written), 'file')} in {folder}.")
    for name in kept:
        click.echo(f"Kept your own {name}.")
    _write_runtime(folder)
    if "farm.yaml" in written or not copies:
        click.echo(f"Next: {shell_line(['cd', str(folder)])}, edit farm.yaml, and run cuda-farm up")


def _upgrade(folder: Path, copies: Sequence[str]) -> None:
    from cuda_farm.project.locations import shipped_project
    from cuda_farm.project.scaffold import upgrade_project

    done = upgrade_project(folder, copies)
    if done.written:
        click.echo(f"Refreshed {counted(len(done.written), 'file')}.")
    if done.removed:
        click.echo(
            f"Removed {counted(len(done.removed), 'unchanged file')}. Shipped bundles and recipes "
            "run by name, with no copy."
        )
    if not (done.written or done.removed):
        click.echo("There was nothing to refresh.")
    for name in done.changed:
        click.echo(f"Kept {name}, which you changed.")
    for name, changes in done.kept_folders.items():
        files = ", ".join(change.removeprefix(f"{name}/") for change in changes)
        click.echo(f"Kept all of {name}, where you changed {files}.")
    for name in done.deleted:
        click.echo(f"Left out {name}, which you deleted.")
    if done.changed or done.kept_folders:
        click.echo(f"To merge ours by hand, compare with {shipped_project()}")
    _write_runtime(folder)
    if "stacks" in done.kept_folders:
        click.secho(
            "Before you deploy, make your changes to stacks/ in stacks/farm_stack.py, through "
            "cuda_farm.constructs. Then delete the other files you changed, and upgrade again.",
            fg="yellow",
        )
    else:
        click.echo("Next: run cuda-farm up there, so that the farm gets the changes too.")


def _write_runtime(project: Path) -> None:
    """For `deadline bundle submit`. A bundle that can't run on this runtime keeps its old one."""
    from cuda_farm.project.missing_imports import check_bundle
    from cuda_farm.project.worker_archive import archive_paths, write_archive

    for archive in archive_paths(project):
        try:
            check_bundle(archive.parent)
            write_archive(archive)
        except FarmError as error:
            click.secho(str(error), fg="yellow")


def warn_if_outdated() -> None:
    """For the commands that run the project's CDK app."""
    from cuda_farm.project.locations import find_project
    from cuda_farm.project.scaffold import is_outdated

    if is_outdated(find_project()):
        notice = "This project is from another version of cuda-farm."
        click.secho(f"{notice} To refresh it: cuda-farm init . --upgrade", fg="yellow", err=True)
