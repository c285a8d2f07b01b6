"""What one trial needs of this host, and how much of the host is free for it."""

import math
import time
from dataclasses import replace

from cuda_farm.core.console import counted, duration, say, size_text
from cuda_farm.core.errors import FarmError
from cuda_farm.core.limits import Limits
from cuda_farm.spec.batch_job import BatchJob
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.scheduling.packer import Need, Packer

# Until a trial has been measured.
ASSUMED_RAM_BYTES = 2**29
# In a sweep the other workers carry on, and the job can't end while this one waits.
WAIT_SECONDS, WAIT_AMONG_OTHERS_SECONDS = 1800, 120


class HostTooSmall(FarmError):
    """Another worker of the same job may be big enough."""


def fit(
    spec: RunSpec, limits: Limits, gpus: Gpus, *, is_shared: bool = False
) -> tuple[Packer, Need]:
    """On a shared host, a trial may wait for memory that someone else holds now."""
    ranks = spec.ranks
    cards = [replace(c, free_mib=c.total_mib) if is_shared else c for c in gpus.cards]
    if 0 < len(cards) < ranks:
        raise HostTooSmall(
            f"--ranks {ranks} needs a GPU for each rank, and this host has {len(cards)}. Lower "
            f"it, or pass --gpus {ranks}. For a job that needs no GPU, pass --gpus 0."
        )
    ram_bytes = int(spec.ram_per_trial_gib * 2**30)
    if ram_bytes > limits.ram_bytes:
        raise HostTooSmall(
            f"RamPerTrialGiB = {spec.ram_per_trial_gib:g}: this host has "
            f"{size_text(limits.ram_bytes)}. Lower it, or raise the fleet's min_ram_gib."
        )
    gpu_mib = math.ceil(spec.gpu_memory_per_trial_gib * 1024) if cards else 0
    # A card that doesn't tell its memory takes one trial.
    free = {card.uuid: gpu_mib if card.free_mib is None else card.free_mib for card in cards}
    packer = Packer(
        cores=limits.cores,
        ram_bytes=limits.free_ram_bytes,
        mib_by_card={card: max(1, mib) for card, mib in free.items()},
    )
    is_alone = spec.sweep_file is None and ranks == 1
    need = Need(
        cores=spec.cores_per_trial * ranks,
        ram_bytes=ram_bytes or ASSUMED_RAM_BYTES * ranks,
        gpus=min(ranks, len(cards)),
        gpu_mib=gpu_mib or None,
    )
    if job := BatchJob.from_text(spec.batch_job):
        # Placement has found a host that is large enough, and a local run takes what there is.
        need = replace(
            need,
            cores=job.cores or need.cores,
            ram_bytes=job.ram_mib << 20 or need.ram_bytes,
            gpus=min(job.gpus, len(cards)) or need.gpus,
        )
    if packer.find_room(need) is None:
        room = ", ".join(
            f"{card.name} with {size_text(free[card.uuid] << 20)} free" for card in cards
        )
        raise HostTooSmall(
            f"--trial-gpu-memory {spec.gpu_memory_per_trial_gib:g} is too much for this "
            f"host's {counted(len(cards), 'GPU')}: {room}. Lower it, or ask for a bigger card with "
            "--gpu-memory."
        )
    # With nothing to share with, a run gets the whole host.
    gpu_count = need.gpus if job and job.gpus else len(cards)
    whole = Need(cores=limits.cores, ram_bytes=need.ram_bytes, gpus=gpu_count)
    return packer, whole if is_alone else need


class SharedCards:
    """On an own machine a person may use a GPU too, so its free memory is measured anew."""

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
