"""Which farm is meant. The command imports this at its start, so its own imports come late."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import shell_line

if TYPE_CHECKING:
    from cuda_farm.config import FarmConfig
    from cuda_farm.farm.account import Account
    from cuda_farm.farm.deployment import Deployment


@dataclass(frozen=True, kw_only=True)
class Target:
    """The farm that the options name. An option wins over the file."""

    config_path: Path | None = None
    stack: str | None = None
    region: str | None = None
    profile: str | None = None
    farm: str | None = None
    is_remembered: bool = False

    @cached_property
    def config(self) -> FarmConfig:
        from cuda_farm.config import load_config, with_overrides

        config = load_config(self.config_path)
        return with_overrides(config, stack_name=self.stack, region=self.region)

    @cached_property
    def has_config_file(self) -> bool:
        from cuda_farm.config import DEFAULT_FILE

        return bool(self.config_path) or DEFAULT_FILE.exists()

    @cached_property
    def account(self) -> Account:
        from cuda_farm.farm.account import Account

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

    @cached_property
    def deployment(self) -> Deployment:
        from cuda_farm.farm.deployment import find_deployment

        return find_deployment(self.checked_account, self.stack_name, self.farm)

    def or_default(self) -> Target:
        """This target or, if it names no farm and none is found by it, the remembered one."""
        from cuda_farm.farm.default_farm import default_farm

        default = None if self.has_config_file else default_farm()
        if default is None or self.stack not in (None, default.stack_name):
            return self
        remembered = replace(
            self,
            stack=default.stack_name,
            region=self.region or default.region,
            profile=self.profile or default.profile,
            farm=self.farm or default.farm_name or None,
            is_remembered=True,
        )
        return self if self.finds_a_farm() else remembered

    def finds_a_farm(self) -> bool:
        """The usual credentials may be missing or of no use, where a farm has its own profile."""
        from cuda_farm.farm.account import is_transient, message_for
        from cuda_farm.farm.deployment import deployment_in, describe_stack

        try:
            with suppress(FarmError):
                if stack := describe_stack(self.checked_account, self.stack_name):
                    # So that `deployment` doesn't ask again.
                    vars(self)["deployment"] = deployment_in(self.account, stack, self.farm)
                    return True
        except Exception as error:
            if is_transient(error) or not message_for(error):
                raise
        return False

    def command(self, *words: str) -> str:
        """A cuda-farm command line about the same farm, for the user to copy."""
        options = {
            "--config": self.config_path,
            "--stack": self.stack,
            "--farm": self.farm,
            "--region": self.region,
            "--profile": self.profile,
        }
        given = [word for name, value in options.items() if value for word in (name, str(value))]
        return shell_line(["cuda-farm", *words, *given])


def find_farm(target: Target) -> Target:
    """The target whose `deployment` is the farm to use."""
    found = target.or_default()
    try:
        found.deployment  # noqa: B018
    except FarmError as error:
        if found.is_remembered:
            raise FarmError(
                f"{error} That is your default farm; `cuda-farm use --stack NAME` chooses another."
            ) from None
        raise
    return found


def farm_with_precedence(deployment: Deployment) -> Deployment | None:
    """Another farm that commands would use instead of this one when no option names a farm."""
    usual = Target(config_path=Path(os.devnull))  # as in a folder with no farm.yaml
    is_other = usual.finds_a_farm() and usual.deployment.stack_id != deployment.stack_id
    return usual.deployment if is_other else None
