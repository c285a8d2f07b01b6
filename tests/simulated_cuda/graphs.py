"""A CUDA graph: capturing changes nothing, and a replay runs no Python of the captured code."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from tests.simulated_cuda.tensors import tensors_in


class Graph:
    def __init__(self, card):
        self._card, self._calls, self._overwritten = card, [], []

    @contextmanager
    def capturing(self):
        random_state, self._card.recording = torch.get_rng_state(), self
        try:
            yield
        finally:
            self._card.recording = None
            with _plainly():
                for tensor, before in reversed(self._overwritten):
                    tensor.copy_(before)
            torch.set_rng_state(random_state)

    def record(self, operator, arguments, options):
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*arguments, **options)
        kept = tree_map_only(torch.Tensor, self._as_captured, (arguments, options))
        for place, parameter in enumerate(operator._schema.arguments):
            if parameter.alias_info and parameter.alias_info.is_write:
                value = arguments[place] if place < len(arguments) else options[parameter.name]
                self._overwritten += [(each.data, each.clone()) for each in tensors_in(value)]
        result = operator(*arguments, **options)
        if operator.namespace == "aten":
            self._calls.append((operator, kept, [each.data for each in tensors_in(result)]))
        return result

    def replay(self):
        with _plainly():
            for operator, (arguments, options), outputs in self._calls:
                results = tensors_in(operator(*arguments, **options))
                for output, result in zip(outputs, results, strict=True):
                    if output.data_ptr() != result.data_ptr():
                        output.copy_(result)

    def _as_captured(self, tensor):
        """A graph holds the address of a tensor on the card, and the value of any other."""
        return tensor.data if self._card.holds(tensor) else tensor.detach().clone()


@contextmanager
def _plainly():
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield
