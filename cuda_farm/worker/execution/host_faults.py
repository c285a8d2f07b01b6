"""Tells a program that failed from one that its host failed."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.console import size_text
from cuda_farm.worker.execution.gpus import Card, Gpus

FULL_BELOW_BYTES = 2**20
_NO_ROOM = ("No space left on device", "Disk quota exceeded")


@dataclass(frozen=True)
class HostFault:
    cause: str
    advice: str = ""
    # Another worker of the fleet would have the same disk, but another GPU.
    is_of_this_host_alone: bool = False


def host_fault(
    last_lines: Iterable[str], folder: Path, gpus: Gpus, cards: Sequence[Card]
) -> HostFault | None:
    """For a program that has just failed. `folder` is where it wrote."""
    for card in filter(gpus.is_lost, cards):
        return HostFault(f"GPU {card.index} ({card.name}) stopped answering", "", True)
    is_said = any(words in line for line in last_lines for words in _NO_ROOM)
    if is_said or shutil.disk_usage(folder).free < FULL_BELOW_BYTES:
        return full_disk(folder)
    return None


def full_disk(folder: Path) -> HostFault:
    total = size_text(shutil.disk_usage(folder).total)
    return HostFault(
        f"the disk ({total}) was full",
        "Write less, free some room, or raise the fleet's disk_gib. A checkpoint needs room for a "
        "copy of itself.",
    )
