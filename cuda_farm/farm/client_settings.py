"""The settings of the `deadline` client that point it at a farm."""

import threading
from collections.abc import Iterator
from configparser import ConfigParser
from contextlib import contextmanager

from deadline.client import api
from deadline.client.config import config_file

from cuda_farm.farm.account import Account
from cuda_farm.farm.deployment import Deployment
from cuda_farm.farm.telemetry import turn_off_unless_wanted

NO_PROFILE = "(default)"

_library_lock = threading.RLock()
_library_account: Account | None = None


def current_profile() -> str:
    return config_file.get_setting("defaults.aws_profile_name")


def settings_for(deployment: Deployment, *, queue: str = "cuda") -> ConfigParser:
    """A copy of the user's settings, with this farm and one of its queues as the defaults."""
    turn_off_unless_wanted()  # since every use of the library starts with these settings
    settings = ConfigParser()
    saved = config_file.read_config()
    settings.read_dict({name: dict(saved.items(name, raw=True)) for name in saved.sections()})
    # In this order: the client files the farm under the profile, and the rest under the farm.
    for name, value in (
        ("defaults.aws_profile_name", deployment.account.profile_in_use or NO_PROFILE),
        ("defaults.farm_id", deployment.farm_id),
        ("defaults.farm_region", deployment.account.region),
        ("defaults.queue_id", deployment.queue_ids[queue]),
    ):
        config_file.set_setting(name, value, config=settings)
    return settings


@contextmanager
def using_library(account: Account, settings: ConfigParser) -> Iterator[None]:
    """The deadline library has one session for the whole process, so threads take turns."""
    global _library_account
    with _library_lock:
        if _library_account is not account:
            session = api.get_boto3_session(force_refresh=True, config=settings)
            if account.profile == "default":  # which the library takes to mean the environment's
                session._session._credentials = account.session.get_credentials()
            _library_account = account
        yield


def save_as_defaults(deployment: Deployment) -> None:
    config_file.write_config(settings_for(deployment, queue=deployment.default_queue))


def forget_farm(farm_id: str | None) -> None:
    if config_file.get_setting("defaults.farm_id") == farm_id:
        config_file.set_setting("defaults.farm_id", "")
