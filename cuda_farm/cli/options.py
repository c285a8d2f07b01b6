"""What the commands share: the options that say which farm is meant, and asking first."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cuda_farm.shell import shell_line

if TYPE_CHECKING:
    from cuda_farm.aws import Account
    from cuda_farm.config import FarmConfig
    from cuda_farm.deployment import Deployment


@dataclass(frozen=True, kw_only=True)
class Target:
    """The farm that the options name. An option wins over the file."""

    config_path: Path | None = None
    stack: str | None = None
    region: str | None = None
    profile: str | None = None

    @functools.cached_property
    def config(self) -> FarmConfig:
        from cuda_farm.config import load_config, with_overrides

        config = load_config(self.config_path)
        return with_overrides(config, stack_name=self.stack, region=self.region)

    @functools.cached_property
    def account(self) -> Account:
        from cuda_farm.aws import Account

        if self.profile:
            # The deadline library takes a profile named `default` to mean the environment's.
            os.environ["AWS_PROFILE"] = self.profile
            for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
                os.environ.pop(name, None)
        return Account(profile=self.profile, chosen_region=self.config.region)

    @property
    def checked_account(self) -> Account:
        """The account, in a region that has Deadline Cloud."""
        from cuda_farm.config import check_region

        check_region(self.account.region, config_path=self.config_path)
        return self.account

    @property
    def stack_name(self) -> str:
        return self.config.stack_name

    @functools.cached_property
    def deployment(self) -> Deployment:
        from cuda_farm.deployment import find_deployment

        return find_deployment(self.checked_account, self.stack_name)

    def command(self, *words: str) -> str:
        """A cuda-farm command line about the same farm, for the user to copy."""
        options = {
            "--config": self.config_path,
            "--stack": self.stack,
            "--region": self.region,
            "--profile": self.profile,
        }
        given = [word for name, value in options.items() if value for word in (name, str(value))]
        return shell_line(["cuda-farm", *words, *given])


verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show the worker's bookkeeping in the log too."
)
config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The farm's configuration.  [default: farm.yaml, if there is one]",
)


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the four options, and passes them to it as one `Target`."""

    @config_option
    @click.option("--stack", metavar="NAME", help="The farm's stack.  [default: stack_name]")
    @click.option("--region", metavar="REGION", help="The AWS region.")
    @click.option("--profile", metavar="NAME", help="The AWS profile.")
    @functools.wraps(command)
    def with_target(**options: Any) -> None:
        names = ("config_path", "stack", "region", "profile")
        command(Target(**{name: options.pop(name) for name in names}), **options)

    return with_target


def confirmed(question: str) -> bool:
    """No answer, as when there is no terminal, means no."""
    try:
        return click.confirm(question)
    except click.Abort:
        click.echo()
        return False
