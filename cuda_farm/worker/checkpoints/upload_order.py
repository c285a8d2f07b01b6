"""Decides what goes to the store first, and what is given up, when not all may arrive in time."""

from collections.abc import Mapping

from cuda_farm.core.file_kinds import database_of, is_log
from cuda_farm.core.files import Version
from cuda_farm.store.upload_meter import UploadMeter

MIN_DEFERRED_BYTES = 2**20
# Below this, one commit costs less than two.
MIN_DEFERRED_SECONDS = 2
# A save that takes longer is sent at once, so that little is left to send after a notice.
URGENT_SECONDS = 5
# For the commit itself, and for a rate that was measured too high.
RESERVE_SECONDS, MARGIN = 3, 1.5


def can_wait(unsent: Mapping[str, Version], meter: UploadMeter) -> set[str]:
    """Among files that are no part of a save, those that go in a second commit."""
    sizes = {
        name: version.size
        for name, version in unsent.items()
        if version.size >= MIN_DEFERRED_BYTES and not (is_log(name) or database_of(name))
    }
    return set(sizes) if meter.seconds_for(sum(sizes.values())) > MIN_DEFERRED_SECONDS else set()


def is_worth_abandoning(
    meter: UploadMeter, *, new_bytes: int, shared_bytes: int, seconds_left: float
) -> bool:
    """Whether to give up an older save that is on its way, for the program's last.

    `shared_bytes` of the last one are in the upload under way, and would be sent again.
    """
    after_it = meter.seconds_for(meter.remaining_bytes + new_bytes)
    instead = meter.seconds_for(shared_bytes + new_bytes)
    left = seconds_left - RESERVE_SECONDS
    return instead < min(after_it, left) and MARGIN * after_it > left
