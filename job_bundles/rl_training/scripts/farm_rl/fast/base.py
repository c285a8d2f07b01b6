"""What the CPU's fast path covers, and what it does around each algorithm's updates."""

import math
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor

from farm_rl.fast.network import ACTIVATIONS
from farm_rl.fast.optimizer import is_plain
from farm_rl.stand_in import NAN_LOSS, StandIn, optimizers_of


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
            "the CPU": self.device.type == "cpu",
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
        if not math.isfinite(statistics["loss" if "loss" in statistics else "critic_loss"]):
            raise FloatingPointError(NAN_LOSS)
        self._statistics.update(statistics, learning_rate=rate)

    def dump_logs(self, *arguments: Any) -> None:
        for name, value in self._statistics.items():
            self.logger.record(f"train/{name}", value)
        super().dump_logs(*arguments)

    def _take_over(self) -> None:
        super()._take_over()
        self._statistics: dict[str, float] = {}
        self._groups = [each.param_groups[0] for each in optimizers_of(self)]
