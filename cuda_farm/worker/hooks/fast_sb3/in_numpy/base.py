"""What the CPU's fast path covers, and what it does around each algorithm's updates."""

import math
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor

from ..stand_in import NAN_LOSS, StandIn, optimizers_of
from .network import ACTIVATIONS
from .optimizer import is_plain

LOSSES = ("loss", "critic_loss", "policy_loss", "value_loss")


class InNumpy(StandIn):
    def _update(self, *arguments: Any, **options: Any) -> dict[str, float]:
        """Takes the arguments of `train`, and returns what stock logs."""
        raise NotImplementedError

    def _covers(self) -> dict[str, bool]:
        policy, observations = self.policy, self.observation_space
        is_mlp = type(policy) is self.policy_aliases["MlpPolicy"]
        is_vector = isinstance(observations, spaces.Box) and not is_image_space(observations)
        return super()._covers() | {
            "MlpPolicy": is_mlp and policy.features_extractor_class is FlattenExtractor,
            "observations that are vectors": is_vector,
            "Tanh and ReLU": getattr(policy, "activation_fn", None) in ACTIVATIONS,
            "plain Adam and RMSprop": all(map(is_plain, optimizers_of(self))),
        }

    def train(self, *arguments: Any, **options: Any) -> None:
        rate = self.lr_schedule(self._current_progress_remaining)
        for group in self._groups:
            group["lr"] = rate
        # A dead ReLU's moments decay into subnormal numbers, which some CPUs are very slow at.
        torch.set_flush_denormal(True)
        try:
            statistics = self._update(*arguments, **options)
        finally:
            torch.set_flush_denormal(False)
        record = self.logger.record
        record("train/learning_rate", rate)
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in statistics.items():
            record("train/" + name, value)
        if not math.isfinite(sum(statistics.get(name, 0) for name in LOSSES)):
            self._on_nan()

    def _on_nan(self) -> None:
        raise FloatingPointError(NAN_LOSS)

    def _take_over(self) -> None:
        super()._take_over()
        self._groups = [each.param_groups[0] for each in optimizers_of(self)]
