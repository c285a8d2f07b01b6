"""Adam and RMSprop over a network's flat arrays, as torch.optim computes them."""

import math

import numpy as np
import torch

from .network import GRADIENT, MEAN, SQUARE, WEIGHTS, Network

_MOMENTS: dict[type, dict[str, int]] = {
    torch.optim.Adam: {"exp_avg": MEAN, "exp_avg_sq": SQUARE},
    torch.optim.RMSprop: {"square_avg": SQUARE},
}
_EXTRAS = ("weight_decay", "amsgrad", "maximize", "momentum", "centered")


def is_plain(optimizer: torch.optim.Optimizer) -> bool:
    first, *others = optimizer.param_groups
    return type(optimizer) in _MOMENTS and not (others or any(map(first.get, _EXTRAS)))


class Optimizer:
    """Takes over the memory of PyTorch's optimizer, and reads its learning rate."""

    def __init__(self, network: Network, stock: torch.optim.Optimizer) -> None:
        self._group, self._rows = stock.param_groups[0], list(network.flat)
        self._steps = np.zeros((), np.float32)
        steps = torch.from_numpy(self._steps)
        for parameter, view in network.views:
            saved, stock.state[parameter] = stock.state[parameter], {"step": steps}
            parameter.grad = torch.from_numpy(view[GRADIENT])
            self._steps[...] = float(saved.get("step", 0))
            for name, row in _MOMENTS[type(stock)].items():
                view[row] = saved[name].numpy() if saved else 0
                stock.state[parameter][name] = torch.from_numpy(view[row])
        order = (WEIGHTS, GRADIENT, MEAN, SQUARE)
        self._tensors = [*([torch.from_numpy(self._rows[row])] for row in order), [], [steps]]

    def step(self, max_grad_norm: float | None = None) -> None:
        """With clip_grad_norm_ first, if there is a limit."""
        weights, _, square, gradient = self._rows
        group = self._group
        self._steps += 1
        if max_grad_norm is not None:
            clip = max_grad_norm / (math.sqrt(gradient.dot(gradient)) + 1e-6)
            if not clip >= 1:
                gradient *= clip
        if "betas" in group:
            # One pass over the arrays, where NumPy takes ten.
            torch._fused_adam_(
                *self._tensors,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=0,
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )
            return
        square *= group["alpha"]
        square += (1 - group["alpha"]) * gradient * gradient
        weights -= group["lr"] * gradient / (np.sqrt(square) + group["eps"])
