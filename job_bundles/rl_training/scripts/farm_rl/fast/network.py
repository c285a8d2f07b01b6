"""The actor and the critic as NumPy arrays, with their gradients and Adam.

Arrays are (features, batch). Each activation ends with a row of ones and each weight matrix with a
column of biases, so a layer is one product. Towers of one shape are stacked and share their calls:
at these sizes a call costs as much as its arithmetic.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

Floats = NDArray[np.float32]

ACTIVATIONS = (nn.Tanh, nn.ReLU)
WEIGHTS, MEAN, SQUARE, GRADIENT = range(4)
ONE, ZERO = np.float32(1), np.float32(0)


class Network:
    """A copy of the policy's weights and of Adam's state: see `load` and `store`."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self._policy, self.is_tanh = policy, policy.activation_fn is nn.Tanh
        extractor = policy.mlp_extractor
        actor = [*_linear(extractor.policy_net), policy.action_net]
        critic = [*_linear(extractor.value_net), policy.value_net]
        self.outputs = len(policy.action_net.state_dict()["bias"])
        alike = [each.in_features for each in actor] == [each.in_features for each in critic]
        groups: list[list[Any]] = [[actor, critic]] if alike else [[actor], [critic]]
        # The critic's one output is padded to the actor's. The padding's gradient stays 0.
        shapes = [
            [(len(group), each.out_features, each.in_features + 1) for each in group[0]]
            for group in groups
        ]
        log_std = getattr(policy, "log_std", None)
        size = sum(math.prod(shape) for stack in shapes for shape in stack)
        self._flat = np.zeros((4, size + (0 if log_std is None else log_std.numel())), np.float32)
        self._rows = list(self._flat)
        self._views: list[tuple[torch.Tensor, Floats]] = []
        self.stacks: list[list[Floats]] = []
        start = 0
        for group, stack_shapes in zip(groups, shapes, strict=True):
            self.stacks.append([])
            for depth, shape in enumerate(stack_shapes):
                block = self._flat[:, start : start + math.prod(shape)].reshape(4, *shape)
                start += math.prod(shape)
                self.stacks[-1].append(block)
                for tower, layers in enumerate(group):
                    own = block[:, tower, : layers[depth].out_features]
                    self._views += [(layers[depth].weight, own[..., :-1])]
                    self._views += [(layers[depth].bias, own[..., -1])]
        self.log_std = self._flat[:, start:].reshape(
            4, *(log_std.shape if log_std is not None else [0])
        )
        self._views += [] if log_std is None else [(log_std, self.log_std)]
        self._steps = 0

    def load(self) -> None:
        for parameter, view in self._views:
            state = self._policy.optimizer.state.get(parameter)
            view[WEIGHTS] = parameter.detach().numpy()
            view[MEAN] = state["exp_avg"].numpy() if state else 0
            view[SQUARE] = state["exp_avg_sq"].numpy() if state else 0
        self._steps = int(state["step"]) if state else 0

    def store(self) -> None:
        for parameter, view in self._views:
            parameter.detach().numpy()[...] = view[WEIGHTS]
            self._policy.optimizer.state[parameter] = {
                "step": torch.from_numpy(np.array(self._steps, np.float32)),
                "exp_avg": torch.from_numpy(view[MEAN].copy()),
                "exp_avg_sq": torch.from_numpy(view[SQUARE].copy()),
            }

    def step(self, max_grad_norm: float) -> None:
        """clip_grad_norm_, then torch.optim.Adam's update. The gradient is used up as scratch."""
        weights, mean, square, scratch = self._rows
        group = self._policy.optimizer.param_groups[0]
        beta1, beta2 = group["betas"]
        self._steps += 1
        clip = min(1.0, max_grad_norm / (math.sqrt(scratch.dot(scratch)) + 1e-6))
        scratch *= clip * (1 - beta1)
        mean *= beta1
        mean += scratch
        scratch *= scratch
        scratch *= (1 - beta2) / (1 - beta1) ** 2
        square *= beta2
        square += scratch
        correction = math.sqrt(1 - beta2**self._steps)
        np.sqrt(square, out=scratch)
        scratch += group["eps"] * correction
        np.divide(mean, scratch, out=scratch)
        scratch *= group["lr"] * correction / (1 - beta1**self._steps)
        weights -= scratch

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._rows[WEIGHTS]).all())


class Pass:
    """The arrays for batches of one size. `actor` and `values` are what `forward` computed."""

    def __init__(self, network: Network, batch: int) -> None:
        self._stacks = [_Stack(blocks, batch, network.is_tanh) for blocks in network.stacks]
        first, last = self._stacks[0], self._stacks[-1]
        self.actor, self.actor_gradient = first.output[0], first.output_gradient[0]
        self.values: Floats = last.output[-1, 0]
        self.values_gradient = last.output_gradient[-1, 0]
        self._hidden = first.activations[-1][0, :-1] if first.activations else None

    def forward(self, inputs: Floats) -> None:
        self._inputs = inputs
        for stack in self._stacks:
            stack.forward(inputs)

    def backward(self) -> None:
        for stack in self._stacks:
            stack.backward(self._inputs)

    @property
    def features(self) -> Floats:
        """What the actor's last layer was given."""
        return self._inputs[:-1] if self._hidden is None else self._hidden


class _Stack:
    def __init__(self, blocks: list[Floats], batch: int, is_tanh: bool) -> None:
        self._is_tanh = is_tanh
        self._weights = [block[WEIGHTS] for block in blocks]
        self._gradients = [block[GRADIENT] for block in blocks]
        self._transposed = [weights[..., :-1].swapaxes(1, 2) for weights in self._weights]
        self.activations = [
            np.ones((len(weights), weights.shape[2], batch), np.float32)
            for weights in self._weights[1:]
        ]
        self._hidden = [activation[:, :-1] for activation in self.activations]
        self._by_sample = [activation.swapaxes(1, 2) for activation in self.activations]
        self._deltas = [np.zeros((*w.shape[:2], batch), np.float32) for w in self._weights]
        self.output, self.output_gradient = np.zeros_like(self._deltas[-1]), self._deltas[-1]

    def forward(self, inputs: Floats) -> None:
        for weights, hidden, activation in zip(
            self._weights, self._hidden, self.activations, strict=False
        ):
            np.matmul(weights, inputs, out=hidden)
            np.tanh(hidden, out=hidden) if self._is_tanh else np.maximum(hidden, ZERO, out=hidden)
            inputs = activation
        np.matmul(self._weights[-1], inputs, out=self.output)

    def backward(self, inputs: Floats) -> None:
        delta = self.output_gradient
        for depth in range(len(self._hidden), 0, -1):
            np.matmul(delta, self._by_sample[depth - 1], out=self._gradients[depth])
            delta = np.matmul(self._transposed[depth], delta, out=self._deltas[depth - 1])
            slope = self._hidden[depth - 1]  # the activation has served, and becomes its slope
            if self._is_tanh:
                np.subtract(ONE, np.multiply(slope, slope, out=slope), out=slope)
            else:
                np.sign(slope, out=slope)
            delta *= slope
        np.matmul(delta, inputs.T, out=self._gradients[0])


class Actor:
    """The actor alone, for one step of a rollout. Write the observations into `inputs`."""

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


def _linear(module: nn.Module) -> Iterator[nn.Linear]:
    return (layer for layer in module.children() if isinstance(layer, nn.Linear))
