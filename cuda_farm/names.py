"""Names that the stack, the command and the jobs agree on. Deployed farms depend on them."""

import re

from cuda_farm.worker import layout

CUDA_ATTACHMENTS_PREFIX = "DeadlineCloud"
BUILD_ATTACHMENTS_PREFIX = "DeadlineCloudPkgBld"
CHECKPOINTS_PREFIX = f"{CUDA_ATTACHMENTS_PREFIX}/{layout.STORE_FOLDER}"
CHANNELS_PREFIX = layout.CHANNELS_PREFIX
CHANNEL_PREFIX = layout.CHANNEL_PREFIX

# A service-managed fleet declares no GPU memory, and a step can't ask for "no GPU" with the
# standard capabilities. Where a farm's fleets differ, they declare these instead.
GPU_MEMORY_AMOUNT = "amount.cudafarm.gpu.gib"
GPU_ATTRIBUTE = "attr.cudafarm.gpu"
NO_GPU = "none"

FLEET_OUTPUT_PREFIX = "FleetId"
# How the command tells a farm's stack from another of the same name.
STACK_DESCRIPTION_PREFIX = "cuda-farm:"


def fleet_key(name: str) -> str:
    """A fleet's name as it appears in logical IDs and outputs: `big-spot` gives `Bigspot`."""
    return re.sub("[^a-z0-9]", "", name.lower()).capitalize()
