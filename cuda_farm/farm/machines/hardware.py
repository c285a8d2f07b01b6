"""Checks this machine against what its fleet declares, and divides it between its workers."""

import csv
import os
import platform
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import psutil

from cuda_farm.config.hardware import MIB_PER_GIB
from cuda_farm.config.names import MIN_REPORTED_SHARE
from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.core.limits import Limits
from cuda_farm.farm.machines.credential import Credential


class Card(NamedTuple):
    uuid: str
    name: str
    memory_mib: int


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """A machine's, or one worker's share of it."""

    cards: Sequence[Card]
    cpus: Sequence[int]
    ram_mib: int

    @classmethod
    def here(cls, *, with_cards: bool) -> Self:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            found = f"{platform.system()} on {platform.machine()}"
            raise FarmError(f"Only Linux on x86-64 can join a fleet, and this is {found}.")
        ram_mib = psutil.virtual_memory().total >> 20
        return cls(cards=_cards() if with_cards else [], cpus=Limits.here().cpus, ram_mib=ram_mib)


def shares_of(machine: Hardware, fleet: Credential, *, split: bool) -> list[Hardware]:
    """One for each worker. A card that is too small, such as the display's, is left alone."""
    least_mib = int(fleet.gpu_memory_gib * MIB_PER_GIB * MIN_REPORTED_SHARE)
    cards = [card for card in machine.cards if card.memory_mib >= least_mib]
    if len(cards) < fleet.gpus:
        have = ", ".join(f"{c.name} ({c.memory_mib / MIB_PER_GIB:.0f} GiB)" for c in machine.cards)
        raise FarmError(
            f"The fleet {fleet.fleet} declares {counted(fleet.gpus, 'card')} of "
            f"{fleet.gpu_memory_gib:g} GiB a worker, and this machine has {have or 'none'}. Add it "
            "to another fleet, or correct this one in farm.yaml."
        )
    count = len(cards) // fleet.gpus if split and fleet.gpus else 1
    if split and count < 2:
        raise FarmError(
            f"--split: this machine has cards for only one worker of {fleet.fleet}. For a worker "
            "on each card, its fleet needs `gpus_per_worker: 1`."
        )
    if count > (room := fleet.room_for_workers or count):
        raise FarmError(
            f"--split: this machine would run {count} workers, and max_workers of {fleet.fleet} "
            f"leaves room for {room}. Raise that by {count - room} in farm.yaml, run `cuda-farm "
            f"up`, and then: cuda-farm machine add {fleet.name} --fleet {fleet.fleet} --renew"
        )
    cpus, ram_mib = len(machine.cpus) // count, machine.ram_mib // count
    for key, have_here, declared in (
        ("min_vcpus", cpus, fleet.vcpus),
        ("min_ram_gib", ram_mib / MIB_PER_GIB, fleet.ram_mib / MIB_PER_GIB),
    ):
        if have_here < declared:
            raise FarmError(
                f"The fleet {fleet.fleet} declares {key} = {declared:g}, and a worker here would "
                f"have {have_here:.4g}. Lower that in farm.yaml, deploy, and renew the credential."
            )
    each = fleet.gpus if split else len(cards)
    return [
        Hardware(
            cards=cards[n * each : (n + 1) * each],
            cpus=machine.cpus[n * cpus : (n + 1) * cpus],
            ram_mib=ram_mib,
        )
        for n in range(count)
    ]


def _cards() -> list[Card]:
    if not shutil.which("nvidia-smi"):
        raise FarmError("There is no nvidia-smi on this machine. Install NVIDIA's driver first.")
    query = ["nvidia-smi", "--query-gpu=uuid,name,memory.total", "--format=csv,noheader,nounits"]
    result = subprocess.run(query, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})
    if result.returncode:
        said = " ".join((result.stdout + result.stderr).split())
        raise FarmError(f"nvidia-smi fails, so no job could use a GPU here. It says: {said}")
    rows = csv.reader(result.stdout.splitlines(), skipinitialspace=True)
    return [Card(row[0], row[1], int(row[-1])) for row in rows if row and row[-1].isdigit()]
