"""cuda-farm doctor"""

import click

from cuda_farm.cli.options import target_options
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.target import Target

_COLOURS = {"ok": "green", "warning": "yellow", "unknown": "yellow", "failed": "red"}


@click.command()
@target_options
def doctor(target: Target) -> None:
    """Check tools, credentials, region and quotas. Creates nothing."""
    require_health(target)


def require_health(target: Target) -> None:
    from cuda_farm.farm.doctor import run_checks

    verdicts = []
    for check in run_checks(target.account, target.config, target.config_path):
        verdicts.append(check.verdict)
        label = click.style(f"{check.verdict:9}", fg=_COLOURS[check.verdict])
        click.echo(label + check.text.replace("\n", "\n" + " " * 9))
    if failed := verdicts.count("failed"):
        raise FarmError(f"{failed} of the checks failed. Nothing was created or changed.")
    unknown = verdicts.count("unknown")
    click.echo(
        f"No check failed, but {unknown} couldn't be made." if unknown else "Ready to deploy."
    )
