"""Where Deadline Cloud runs."""

from cuda_farm.config.hardware import CHIPS

REGIONS = (
    "us-east-1",
    "us-east-2",
    "us-west-2",
    "eu-central-1",
    "eu-west-1",
    "eu-west-2",
    "ap-northeast-1",
    "ap-northeast-2",
    "ap-southeast-1",
    "ap-southeast-2",
)

# Regions where EC2 lacks some of the chips. A test holds this to cfn-lint's instance lists.
_LIMITED_CHIPS = {
    "eu-west-1": ("t4", "a10g"),
    "eu-west-2": ("t4", "a10g", "l4", "rtx-pro-4500", "rtx-pro-server-6000"),
    "ap-southeast-1": ("t4",),
    "ap-southeast-2": ("t4", "a10g", "l4", "rtx-pro-4500", "rtx-pro-server-6000"),
}


def chips_in(region: str) -> tuple[str, ...]:
    return _LIMITED_CHIPS.get(region, tuple(CHIPS))
