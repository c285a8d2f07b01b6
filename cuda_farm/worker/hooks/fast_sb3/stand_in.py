"""What the fast paths for the CPU and the GPU share: each stands in for a stock algorithm."""

from operator import attrgetter
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from torch.utils._pytree import tree_map_only

# How often a callback's on_step is called, unless `shows_every_step`.
CALLBACK_STEPS = 64
NAN_LOSS = "The loss became NaN. Check the rewards and learning_rate."


class StandIn(BaseAlgorithm):
    """It saves a plain model. One that it doesn't cover becomes stock, and `why_stock` says why."""

    why_stock = ""
    shows_every_step = False  # to the callback, with the locals that stock gives it

    def _covers(self) -> dict[str, bool]:
        """Each thing that it is limited to, and whether this model keeps to it."""
        return {}

    def _take_over(self) -> None:
        """Called once the policy exists, and again after its state is loaded."""

    def _setup_model(self) -> None:
        super()._setup_model()  # type: ignore[safe-super]
        self.why_stock = self._why_not_covered()
        if self.why_stock:
            self.__class__ = self._stock_class()
        else:
            self._begin()

    @classmethod
    def _stock_class(cls) -> Any:
        return next(each for each in cls.__mro__ if not issubclass(each, StandIn))

    def _why_not_covered(self) -> str:
        limit = next((what for what, holds in self._covers().items() if not holds), "")
        return limit and f"covers only {limit}"

    def _begin(self) -> None:
        before = set(vars(self))
        self._take_over()
        self._unsaved = {*vars(self), "_unsaved"} - before

    @classmethod
    def load(cls, *arguments: Any, **options: Any) -> Any:
        model = super().load(*arguments, **options)
        if not model.why_stock:
            model._take_over()
        return model

    def get_parameters(self) -> dict[str, dict[Any, Any]]:
        """As copies, since the tensors in use may share their memory."""
        copies: dict[str, dict[Any, Any]] = tree_map_only(
            torch.Tensor,
            lambda each: each.clone(memory_format=torch.contiguous_format),
            super().get_parameters(),
        )
        return copies

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "why_stock", *self._unsaved]


def plain_actions(actions: spaces.Space[Any]) -> dict[str, bool]:
    """The limit that PPO and A2C have on both paths, as an entry of `_covers`."""
    is_flat_box = isinstance(actions, spaces.Box) and len(actions.shape) == 1
    return {"one discrete action or a vector": isinstance(actions, spaces.Discrete) or is_flat_box}


def optimizers_of(model: BaseAlgorithm) -> list[torch.optim.Optimizer]:
    found = (attrgetter(name)(model) for name in model._get_torch_save_params()[0])
    return [each for each in found if isinstance(each, torch.optim.Optimizer)]
