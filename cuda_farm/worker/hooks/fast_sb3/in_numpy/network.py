"""Small networks as NumPy arrays, with their gradients.

Arrays are (features, batch). Each activation ends with a row of ones and each weight matrix with a
column of biases, so a layer is one product. Towers of one shape are stacked and share their calls:
at these sizes a call costs as much as its arithmetic.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

Floats = NDArray[np.float32]
# Each layer is one Linear, or several that read the same inputs.
Tower = Sequence[Sequence[nn.Linear]]

ACTIVATIONS = (nn.Tanh, nn.ReLU)
WEIGHTS, MEAN, SQUARE, GRADIENT = range(4)
ONE, ZERO = np.float32(1), np.float32(0)


class Network:
    """Takes over the memory of the towers' parameters, so that PyTorch sees every change.

    `flat` has a row each for the weights, the optimizer's two moments and the gradient.
    """

    def __init__(
        self, towers: Sequence[Tower], activation: type, log_std: torch.Tensor | None = None
    ) -> None:
        self.is_tanh = activation is nn.Tanh
        alike = len({tuple(layer[0].in_features for layer in tower) for tower in towers}) == 1
        groups = [towers] if alike else [[tower] for tower in towers]
        # A later tower's outputs are padded to the first's. The padding's gradient stays 0.
        shapes = [
            [
                (len(group), sum(each.out_features for each in layer), layer[0].in_features + 1)
                for layer in group[0]
            ]
            for group in groups
        ]
        self.outputs = shapes[0][-1][1] if shapes else 0
        extra = (0,) if log_std is None else log_std.shape
        size = sum(math.prod(shape) for stack in shapes for shape in stack) + math.prod(extra)
        self.flat, self._used = np.zeros((4, size), np.float32), 0
        self.stacks = [[self._block(shape) for shape in stack] for stack in shapes]
        self.log_std = self._block(extra)
        self.views = [] if log_std is None else [(log_std, self.log_std)]
        for group, blocks in zip(groups, self.stacks, strict=True):
            for number, tower in enumerate(group):
                for layer, block in zip(tower, blocks, strict=True):
                    self.views += _views_of(layer, block[:, number])
        for parameter, view in self.views:
            view[WEIGHTS] = parameter.detach().numpy()
            parameter.data = torch.from_numpy(view[WEIGHTS])

    def follow(self, source: "Network", share: float) -> None:
        """Polyak averaging, for a target network."""
        own, change = self.flat[WEIGHTS], self.flat[GRADIENT]
        if share == 1:
            own[...] = source.flat[WEIGHTS]
            return
        np.subtract(source.flat[WEIGHTS], own, out=change)
        change *= share
        own += change

    def _block(self, shape: Sequence[int]) -> Floats:
        start, self._used = self._used, self._used + math.prod(shape)
        return self.flat[:, start : self._used].reshape(4, *shape)


class Pass:
    """The arrays for batches of one size. `forward` fills in `output`, which is the first stack's.

    `actor` is the first tower's part of that, and `values` the last tower's one output.
    """

    def __init__(self, network: Network, batch: int, towers: slice = slice(None)) -> None:
        self._stacks = [
            _Stack([block[:, towers] for block in blocks], batch, network.is_tanh)
            for blocks in network.stacks
        ]
        first, last = self._stacks[0], self._stacks[-1]
        self._own_inputs = np.ones((network.stacks[0][0].shape[-1], batch), np.float32)
        self.output, self.output_gradient = first.output, first.output_gradient
        self.actor, self.actor_gradient = first.output[0], first.output_gradient[0]
        self.values: Floats = last.output[-1, 0]
        self.values_gradient = last.output_gradient[-1, 0]
        self._hidden = first.activations[-1][0, :-1] if first.activations else None

    def forward(self, inputs: Floats) -> Floats:
        self._inputs = inputs
        for stack in self._stacks:
            stack.forward(inputs)
        return self.output

    def forward_rows(self, rows: NDArray[Any]) -> Floats:
        """For inputs that have a row for each sample."""
        self._own_inputs[:-1] = rows.reshape(len(rows), -1).T
        return self.forward(self._own_inputs)

    def backward(self, by_features: Floats | None = None) -> None:
        """From `output_gradient` to the weights. `by_features` is what else reaches `features`."""
        for stack in self._stacks:
            stack.backward(self._inputs, by_features)

    def input_gradient(self, rows: slice) -> Floats:
        """From `output_gradient` to those inputs, summed over the towers."""
        [stack] = self._stacks
        by_tower = np.matmul(stack.transposed[0][:, rows], stack.backward(None, None))
        total: Floats = np.add.reduce(by_tower)
        return total

    @property
    def features(self) -> Floats:
        """What the actor's last layer was given."""
        return self._inputs[:-1] if self._hidden is None else self._hidden


class _Stack:
    def __init__(self, blocks: list[Floats], batch: int, is_tanh: bool) -> None:
        self._is_tanh = is_tanh
        self._weights = [block[WEIGHTS] for block in blocks]
        self._gradients = [block[GRADIENT] for block in blocks]
        self.transposed = [weights[..., :-1].swapaxes(1, 2) for weights in self._weights]
        self.activations = [
            np.ones((len(weights), weights.shape[2], batch), np.float32)
            for weights in self._weights[1:]
        ]
        self._hidden = [activation[:, :-1] for activation in self.activations]
        self._by_sample = [activation.swapaxes(1, 2) for activation in self.activations]
        self._deltas = [np.zeros((*w.shape[:2], batch), np.float32) for w in self._weights]
        self.output, self.output_gradient = np.zeros_like(self._deltas[-1]), self._deltas[-1]
        # PyTorch is several times quicker at ReLU, at slopes and at an outer product.
        self._tensors = [
            (torch.from_numpy(delta), torch.from_numpy(hidden))
            for delta, hidden in zip(self._deltas, self._hidden, strict=False)
        ]
        self._outer = [torch.from_numpy(a) for a in (self.transposed[-1], self.output_gradient)]

    def forward(self, inputs: Floats) -> None:
        for depth, hidden in enumerate(self._hidden):
            np.matmul(self._weights[depth], inputs, out=hidden)
            np.tanh(hidden, out=hidden) if self._is_tanh else self._tensors[depth][1].relu_()
            inputs = self.activations[depth]
        np.matmul(self._weights[-1], inputs, out=self.output)

    def backward(self, inputs: Floats | None, by_features: Floats | None) -> Floats:
        """Returns the first layer's gradient. With no `inputs`, the weights get none."""
        delta = self.output_gradient
        for depth in range(len(self._hidden), 0, -1):
            if inputs is not None:
                np.matmul(delta, self._by_sample[depth - 1], out=self._gradients[depth])
            gradient, hidden = self._tensors[depth - 1]
            is_last = depth == len(self._hidden)
            if is_last and delta.shape[1] == 1:
                torch.mul(*self._outer, out=gradient)
            else:
                np.matmul(self.transposed[depth], delta, out=self._deltas[depth - 1])
            delta = self._deltas[depth - 1]
            if is_last and by_features is not None:
                delta += by_features
            if self._is_tanh:
                _TANH_SLOPE(gradient, hidden, grad_input=gradient)
            else:
                _RELU_SLOPE(gradient, hidden, 0, grad_input=gradient)
        if inputs is not None:
            np.matmul(delta, inputs.T, out=self._gradients[0])
        return delta


_TANH_SLOPE = torch.ops.aten.tanh_backward.grad_input
_RELU_SLOPE = torch.ops.aten.threshold_backward.grad_input


class Actor:
    """The first tower alone, for one step of a rollout. Write the observations into `inputs`."""

    def __init__(self, network: Network, batch: int) -> None:
        weights = [block[WEIGHTS, 0] for block in network.stacks[0]]
        activations = [np.ones((each.shape[1], batch), np.float32) for each in weights]
        self.inputs, self.features = activations[0][:-1], activations[-1][:-1]
        outputs = [activation[:-1] for activation in activations[1:]]
        self._hidden = list(zip(weights, activations, outputs, strict=False))
        self._last = weights[-1], activations[-1]
        self._is_tanh = network.is_tanh

    def __call__(self) -> Floats:
        for weights, inputs, hidden in self._hidden:
            weights.dot(inputs, hidden)
            np.tanh(hidden, hidden) if self._is_tanh else np.maximum(hidden, ZERO, out=hidden)
        result: Floats = self._last[0].dot(self._last[1])
        return result


def tower_of(*modules: nn.Module) -> list[list[nn.Linear]]:
    found = (each for module in modules for each in module.modules())
    return [[each] for each in found if isinstance(each, nn.Linear)]


def inputs_of(*parts: NDArray[Any]) -> Floats:
    """Each part has a row for each sample."""
    columns = [part.reshape(len(part), -1).T for part in parts]
    inputs = np.empty((sum(map(len, columns)) + 1, len(parts[0])), np.float32)
    np.concatenate(columns, out=inputs[:-1], casting="unsafe")
    inputs[-1] = 1
    return inputs


def _views_of(layer: Sequence[nn.Linear], block: Floats) -> Iterator[tuple[torch.Tensor, Floats]]:
    start = 0
    for linear in layer:
        own, start = block[:, start : start + linear.out_features], start + linear.out_features
        yield from ((linear.weight, own[..., :-1]), (linear.bias, own[..., -1]))
