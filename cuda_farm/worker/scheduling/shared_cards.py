"""On someone's own machine, a person may use a card too. What they hold isn't free."""

import time

from cuda_farm.core.console import duration, say
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.scheduling.packer import Packer

# In a sweep the other workers carry on, and the job can't end while this one waits.
WAIT_SECONDS, WAIT_AMONG_OTHERS_SECONDS = 1800, 120


class SharedCards:
    def __init__(self, gpus: Gpus, *, has_other_workers: bool) -> None:
        self._gpus, self._free_when_idle = gpus, dict[str, int]()
        self._seconds = WAIT_AMONG_OTHERS_SECONDS if has_other_workers else WAIT_SECONDS
        self._blocked_at: float | None = None
        self.problem = ""

    def measure(self, packer: Packer) -> None:
        for card in self._gpus.cards:
            if (free := self._gpus.free_mib(card)) is None:
                continue
            leased = sum(lease.mib_by_card.get(card.uuid, 0) for lease in packer.leases.values())
            if not leased:
                self._free_when_idle[card.uuid] = free
            # A trial that has just started holds less than its lease.
            most = self._free_when_idle.get(card.uuid, free)
            packer.mib_by_card[card.uuid] = max(1, min(most, free + leased))

    def track_waiting(self, *, is_blocked: bool) -> None:
        """`is_blocked` says that no trial runs, and none fits. Giving up sets `problem`."""
        if not is_blocked:
            self._blocked_at = None
        elif self._blocked_at is None:
            self._blocked_at = time.monotonic()
            say(f"Someone else is using the GPU memory. Waiting up to {duration(self._seconds)}.")
        elif time.monotonic() > self._blocked_at + self._seconds:
            self.problem = "Someone else kept using the machine's GPU memory, and left too little."
