"""The processes that share one training, and must save and stop at the same step."""

from __future__ import annotations

import sys
from typing import Any


class Ranks:
    """Without a `device`, this process trains alone. With one, all of PyTorch's ranks train."""

    def __init__(self, device: Any = None) -> None:
        self._device, self._group = device, sys.modules.get("torch.distributed")
        group = self._group
        self.count = 1
        if device is not None and group and group.is_available() and group.is_initialized():
            self.count = group.get_world_size()
        self.rank = group.get_rank() if group and self.count > 1 else 0

    def __reduce__(self) -> Any:
        return Ranks, (self._device,)

    def highest(self, *numbers: int) -> list[int]:
        """Of each number, the highest that any rank gave."""
        if not (self._group and self.count > 1):
            return list(numbers)
        tensor = sys.modules["torch"].tensor(numbers, device=self._device)
        self._group.all_reduce(tensor, op=self._group.ReduceOp.MAX)
        return list(tensor.tolist())

    def gather(self, value: Any) -> list[Any]:
        """Every rank gets every rank's value."""
        values = [value] * self.count
        if self._group and self.count > 1:
            self._group.all_gather_object(values, value)
        return values
