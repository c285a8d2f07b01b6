"""On a CPU, convolutions are faster with their channels last."""

from typing import Any

import torch
from stable_baselines3.common.torch_layers import NatureCNN


def use_faster_layout(model: Any) -> bool:
    """Only for the stock network, since a user's own `view` may not take that layout."""
    is_stock = getattr(model.policy, "features_extractor_class", None) is NatureCNN
    if applies := is_stock and model.device.type == "cpu":
        model.policy.to(memory_format=torch.channels_last)
    return applies
