"""A function that is launched as one CUDA graph, instead of a kernel at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# In these, libraries choose their kernels and optimizers make their state. Neither can be captured.
PLAIN_CALLS = 2


def upload(target: Tensor, array: NDArray[Any]) -> None:
    """CUDA has read ordinary memory by the time that this returns, so the array may change."""
    target.copy_(torch.from_numpy(np.ascontiguousarray(array)), non_blocking=True)


def zeros_like(array: NDArray[Any]) -> Tensor:
    return torch.zeros(array.shape, dtype=torch.from_numpy(array[:0].copy()).dtype, device="cuda")


@dataclass
class _Variant:
    inputs: list[Tensor]
    output: Tensor
    calls: int = 0
    graph: Any = None


class Captured:
    """`work` may not wait for the GPU, or read a Python number that will change.

    Each shape of the arrays gets a graph. The next call overwrites the result.
    """

    def __init__(self, work: Callable[..., Tensor], stream: Any) -> None:
        self._work, self._stream = work, stream
        self._variants: dict[tuple[int, ...], _Variant] = {}

    def __call__(self, *arrays: NDArray[Any]) -> Tensor:
        if (shape := arrays[0].shape) not in self._variants:
            self._variants[shape] = _Variant(list(map(zeros_like, arrays)), torch.zeros(0))
        own = self._variants[shape]
        for slot, array in zip(own.inputs, arrays, strict=True):
            upload(slot, array)
        own.calls += 1
        if own.calls <= PLAIN_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                own.output = self._work(*own.inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return own.output
        if own.graph is None:
            own.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(own.graph, stream=self._stream):
                own.output = self._work(*own.inputs)
        own.graph.replay()
        return own.output
