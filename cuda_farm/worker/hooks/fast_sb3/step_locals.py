"""The variables of the training loop, as a callback sees them."""

from typing import Any

import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import obs_as_tensor

from .stand_in import StandIn

ON_DEMAND = ("obs_tensor", "values", "log_probs")


class StepLocals(dict[str, Any]):
    """The fast path has no use for some of stock's, so it computes those only if they are read."""

    def __getitem__(self, name: str) -> Any:
        return self._computed(name) if self._is_on_demand(name) else super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        return self._is_on_demand(name) or super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def _is_on_demand(self, name: object) -> bool:
        if name not in ON_DEMAND or "actions" not in self:
            return False
        return isinstance(self["self"], StandIn) and isinstance(self["self"], OnPolicyAlgorithm)

    def _computed(self, name: str) -> torch.Tensor:
        model = self["self"]
        observations: Any = obs_as_tensor(model._last_obs, model.device)
        with torch.no_grad():
            actions = torch.as_tensor(self["actions"])
            values, log_probs, _ = model.policy.evaluate_actions(observations, actions)
        found: torch.Tensor = (observations, values, log_probs)[ON_DEMAND.index(name)]
        return found
