"""The farm that `up` or `use` chose last, which commands then find from any folder."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from cuda_farm.config.user_folder import user_folder
from cuda_farm.core.files import write_atomically
from cuda_farm.farm.deployment import Deployment

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class DefaultFarm:
    stack_name: str
    stack_id: str
    region: str
    profile: str | None
    farm_name: str

    def __str__(self) -> str:
        return f"{self.stack_name} in {self.region}"

    def is_in(self, stack_id: str) -> bool:
        """The last part of a stack's ID is new each time that it is created."""
        return self.stack_id.rpartition("/")[0] == stack_id.rpartition("/")[0]


def remember_default(deployment: Deployment) -> None:
    farm = DefaultFarm(
        stack_name=deployment.stack_name,
        stack_id=deployment.stack_id,
        region=deployment.account.region,
        profile=deployment.account.profile_in_use,
        farm_name=deployment.farm_name,
    )
    text = json.dumps({"format": FORMAT, "farm": asdict(farm)}, indent=1)
    write_atomically(_file(), text.encode())


def default_farm() -> DefaultFarm | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return DefaultFarm(**json.loads(_file().read_bytes())["farm"])
    return None


def forget_default(stack_id: str) -> None:
    if (farm := default_farm()) and farm.is_in(stack_id):
        _file().unlink(missing_ok=True)


def _file() -> Path:
    return user_folder() / "default-farm.json"
