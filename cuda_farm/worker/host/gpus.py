"""The GPUs, through NVML. Any reading may be missing, and none of them raises."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

MIB = 2**20


@dataclass(frozen=True, kw_only=True)
class Card:
    index: int
    uuid: str
    name: str
    total_mib: int | None
    free_mib: int | None  # before any trial started


@dataclass(frozen=True, kw_only=True)
class Reading:
    busy_percent: int | None
    used_mib: int | None  # above what was in use before any trial started
    mib_by_pid: dict[int, int]


class Gpus:
    """`visible` is CUDA_VISIBLE_DEVICES. `problem` says why some GPUs may not be listed."""

    def __init__(self, visible: str | None) -> None:
        self.cards: list[Card] = []
        self.problem = ""
        self._handles: dict[str, Any] = {}
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                self.problem = f"NVML says: {error}"
            return
        found = [card for index in range(count) if (card := self._card(index))]
        if len(found) < count:
            self.problem = f"NVML can't identify {count - len(found)} of {count} GPUs"
        self.cards = found if visible is None else _chosen(found, visible)
        if visible and visible.startswith("MIG-"):
            self.problem = "CUDA_VISIBLE_DEVICES names a part of a GPU"

    def read(self, card: Card) -> Reading:
        handle = self._handles[card.uuid]
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
        used = None
        if memory and card.free_mib is not None:
            used = max(0, card.free_mib - memory.free // MIB)
        return Reading(
            busy_percent=rates.gpu if rates else None,
            used_mib=used,
            mib_by_pid={p.pid: p.usedGpuMemory // MIB for p in processes if p.usedGpuMemory},
        )

    def _card(self, index: int) -> Card | None:
        handle = _ask(pynvml.nvmlDeviceGetHandleByIndex, index)
        uuid = None if handle is None else _ask(pynvml.nvmlDeviceGetUUID, handle)
        if not uuid:
            return None
        self._handles[uuid] = handle
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
        return Card(
            index=index,
            uuid=uuid,
            name=_ask(pynvml.nvmlDeviceGetName, handle) or "GPU",
            total_mib=memory.total // MIB if memory else None,
            free_mib=memory.free // MIB if memory else None,
        )


def _ask(question: Callable[[Any], Any], subject: Any) -> Any:
    try:
        return question(subject)
    except (pynvml.NVMLError, UnicodeDecodeError):  # some drivers return names that aren't text
        return None


def _chosen(cards: list[Card], visible: str) -> list[Card]:
    """As CUDA reads the list: indices or the starts of UUIDs, up to the first that is neither."""
    chosen: list[Card] = []
    for word in map(str.strip, visible.split(",")):
        named = [c for c in cards if word == str(c.index) or (word and c.uuid.startswith(word))]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen
