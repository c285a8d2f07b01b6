"""The settings of the `deadline` client that point it at a farm."""

from configparser import ConfigParser

from deadline.client.config import config_file

from cuda_farm.deployment import Deployment

NO_PROFILE = "(default)"


def current_profile() -> str:
    return config_file.get_setting("defaults.aws_profile_name")


def settings_for(deployment: Deployment, *, queue: str = "cuda") -> ConfigParser:
    """A copy of the user's settings, with this farm and one of its queues as the defaults."""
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


def save_as_defaults(deployment: Deployment) -> None:
    config_file.write_config(settings_for(deployment))


def forget_farm(farm_id: str | None) -> None:
    if config_file.get_setting("defaults.farm_id") == farm_id:
        config_file.set_setting("defaults.farm_id", "")
