"""Runs PyTorch code on the CPU as if it were on a GPU. No CUDA runs, so it proves no kernel.

It raises where CUDA would for mixed devices, and counts the waits for the GPU.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch

from tests.simulated_cuda.graphs import Graph
from tests.simulated_cuda.tensors import CUDA, Card, Functions, Operators


@contextmanager
def simulated_cuda(*, free_bytes=2**34):
    card, load, set_state = Card(), torch.load, torch.set_rng_state

    def loaded(file, map_location=None, **options):
        with torch._C.DisableTorchFunction():
            content = load(file, map_location="cpu", **options)
        return card.adopt(content) if "cuda" in str(map_location) else content

    def set_rng_state(state):
        if card.holds(state):
            raise TypeError("RNG state must be a torch.ByteTensor")
        set_state(state)

    def by_device(lists, with_indices=False):
        groups = group(lists, with_indices)
        return {(each[0][0][0].device, dtype): each for (_, dtype), each in groups.items()}

    group, stream = torch._C._group_tensors_by_device_and_dtype, mock.Mock()
    stream.is_capturing = lambda: card.recording is not None
    # An optimizer asks these whether it is being captured, and refuses unless it is capturable.
    accelerator = {"current_accelerator": lambda **_: CUDA, "current_stream": lambda: stream}
    cuda = {
        "is_available": lambda: True,
        "get_device_name": lambda: "Simulated GPU",
        "mem_get_info": lambda: (free_bytes, free_bytes),
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": set_rng_state,
        "synchronize": lambda: card.wait("synchronize"),
        "is_current_stream_capturing": lambda: card.recording is not None,
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "CUDAGraph": lambda: Graph(card),
        "graph": lambda graph, stream: graph.capturing(),
    }
    with ExitStack() as stack:
        for context in (
            mock.patch.multiple(torch.cuda, **cuda),
            mock.patch.multiple(torch.accelerator, **accelerator),
            mock.patch.multiple(torch, load=loaded, set_rng_state=set_rng_state),
            mock.patch.object(torch._C, "_group_tensors_by_device_and_dtype", by_device),
            mock.patch.object(torch.version, "cuda", "simulated"),
            Functions(card),
            Operators(card),
        ):
            stack.enter_context(context)
        yield card
