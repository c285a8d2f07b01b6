"""Decides which trials fit on a host together. It measures nothing and starts nothing."""

import itertools
from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Need:
    cores: float
    ram_bytes: int
    gpus: int = 0
    gpu_mib: int | None = None  # on each of them; None takes whole cards


@dataclass(frozen=True, kw_only=True)
class Lease:
    slot: int  # the lowest number that no running trial has
    need: Need
    mib_by_card: dict[str, int]


class Packer:
    def __init__(self, *, cores: float, ram_bytes: int, mib_by_card: dict[str, int]) -> None:
        self.cores, self.ram_bytes, self.mib_by_card = cores, ram_bytes, mib_by_card
        self.leases: dict[int, Lease] = {}

    def find_room(self, need: Need) -> Lease | None:
        """Cores and RAM only limit sharing: an idle host takes any trial that its GPUs can hold."""
        needs = [need, *(lease.need for lease in self.leases.values())]
        too_many_cores = sum(each.cores for each in needs) > self.cores + 1e-9
        if self.leases and (too_many_cores or sum(n.ram_bytes for n in needs) > self.ram_bytes):
            return None
        left = dict(self.mib_by_card)
        for lease in self.leases.values():
            for card, mib in lease.mib_by_card.items():
                left[card] -= mib
        wanted = {card: need.gpu_mib or whole for card, whole in self.mib_by_card.items()}
        fitting = [card for card in left if left[card] >= wanted[card]]
        if len(fitting) < need.gpus:
            return None
        # The least loaded first, so that every card computes before any is shared.
        fitting.sort(key=lambda card: (-left[card] / self.mib_by_card[card], -left[card]))
        chosen = set(fitting[: need.gpus])
        return Lease(
            slot=next(slot for slot in itertools.count() if slot not in self.leases),
            need=need,
            mib_by_card={card: mib for card, mib in wanted.items() if card in chosen},
        )

    def take(self, lease: Lease) -> None:
        self.leases[lease.slot] = lease

    def release(self, lease: Lease) -> None:
        del self.leases[lease.slot]

    def capacity(self, need: Need, *, at_most: int) -> int:
        """How many such trials the idle host would run at once."""
        idle = Packer(cores=self.cores, ram_bytes=self.ram_bytes, mib_by_card=self.mib_by_card)
        while len(idle.leases) < at_most and (lease := idle.find_room(need)):
            idle.take(lease)
        return len(idle.leases)

    def most_mib(self, need: Need) -> int:
        """The most that each of such a trial's cards could give it."""
        return sorted(self.mib_by_card.values(), reverse=True)[need.gpus - 1]

    def with_more_gpu_memory(self, lease: Lease) -> Need | None:
        """Twice what the trial had, or all that there is. None if it had that already."""
        if not lease.mib_by_card:
            return self.alone(lease)  # its GPU isn't one that NVML showed
        most, had = self.most_mib(lease.need), min(lease.mib_by_card.values())
        return replace(lease.need, gpu_mib=min(2 * had, most)) if had < most else None

    def alone(self, lease: Lease) -> Need | None:
        """What keeps other trials off the host. None if the trial had that already."""
        is_alone = lease.need.cores >= self.cores
        return None if is_alone else replace(lease.need, cores=self.cores)
