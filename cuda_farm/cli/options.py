"""The options that say which farm a command is about."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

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
        from cuda_farm.config import load_config

        return load_config(self.config_path)

    @functools.cached_property
    def account(self) -> Account:
        from cuda_farm.aws import Account

        region = self.region.lower() if self.region else self.config.region
        return Account(profile=self.profile, chosen_region=region)

    @property
    def stack_name(self) -> str:
        return self.stack or self.config.stack_name

    @functools.cached_property
    def deployment(self) -> Deployment:
        from cuda_farm.config import check_region
        from cuda_farm.deployment import find_deployment

        check_region(self.account.region, config_path=self.config_path)
        return find_deployment(self.account, self.stack_name)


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
