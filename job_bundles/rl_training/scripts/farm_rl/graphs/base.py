"""What the GPU's fast path covers, and its optimizers and logs, which never wait for the GPU."""

import math
import os
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor, NatureCNN
from torch import Tensor

from cuda_farm.worker.fast_sb3 import NAN_LOSS, StandIn, optimizers_of
from farm_rl.graphs.captured import Captured

# Of the memory that the trial has, the most that its samples may take.
BUFFER_SHARE = 0.4


class InGraphs(StandIn):
    def _covers(self) -> dict[str, bool]:
        policy, kinds = self.policy, {type(each) for each in optimizers_of(self)}
        is_usual = type(policy) in (self.policy_aliases[f"{n}Policy"] for n in ("Mlp", "Cnn"))
        return super()._covers() | {
            "MlpPolicy and CnnPolicy": is_usual
            and policy.features_extractor_class in (FlattenExtractor, NatureCNN),
            "observations that are arrays": isinstance(self.observation_space, spaces.Box),
            "exploration without gSDE": not self.use_sde,
            "Adam and RMSprop": kinds <= {torch.optim.Adam, torch.optim.RMSprop},
        }

    def _take_over(self) -> None:
        super()._take_over()
        # One for all of the graphs, since autograd remembers the stream of each parameter.
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._rate = torch.zeros((), device=self.device)
        self._losses: dict[tuple[str, ...], Tensor] = {}
        for optimizer in optimizers_of(self):
            group = optimizer.param_groups[0]
            group.update(lr=self._rate, capturable=True)
            group.update({"fused": True} if "fused" in group else {})
            for state in optimizer.state.values():
                state["step"] = state["step"].to(self.device)

    def get_parameters(self) -> dict[str, dict[Any, Any]]:
        """With the optimizers as stock has them, so that the model also loads on a CPU."""
        parameters = super().get_parameters()
        for saved in (each for each in parameters.values() if "param_groups" in each):
            group = saved["param_groups"][0]
            group.update(lr=self.lr_schedule(self._current_progress_remaining), capturable=False)
            group.update({"fused": None} if "fused" in group else {})
        return parameters

    def dump_logs(self, *arguments: Any) -> None:
        for names, values in self._losses.items():
            for name, value in zip(names, values.tolist(), strict=True):
                if not math.isfinite(value) and name.endswith("loss"):
                    raise FloatingPointError(NAN_LOSS)
                self.logger.record(f"train/{name}", value)
        super().dump_logs(*arguments)

    def _captured(self, work: Callable[..., Tensor]) -> Captured:
        return Captured(work, self._stream)

    def _follow_schedule(self) -> None:
        self._rate.fill_(rate := self.lr_schedule(self._current_progress_remaining))
        self.logger.record("train/learning_rate", rate)


def descend(optimizer: Any, loss: Tensor, max_grad_norm: float | None = None) -> Tensor:
    """One step. Returns the loss."""
    parameters = optimizer.param_groups[0]["params"]
    optimizer.zero_grad()
    loss.backward(inputs=parameters)  # type: ignore[no-untyped-call]
    if max_grad_norm is not None:
        torch.nn.utils.clip_grad_norm_(parameters, max_grad_norm)
    optimizer.step()
    return loss.detach()


def fits_on_the_card(arrays: list[Any]) -> bool:
    free = torch.cuda.mem_get_info()[0]
    allowed = int(os.environ.get("CUDA_FARM_GPU_MIB") or 0) * 2**20 or free
    return bool(sum(array.nbytes for array in arrays) <= BUFFER_SHARE * min(free, allowed))
