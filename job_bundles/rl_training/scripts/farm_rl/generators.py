"""The state of every random generator that training draws from."""

import random
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm


def generators_of(model: BaseAlgorithm) -> dict[str, Any]:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if model.device.type == "cuda" else None,
        "actions": model.action_space.np_random.bit_generator.state,
    }


def restore_generators(model: BaseAlgorithm, generators: dict[str, Any]) -> None:
    random.setstate(generators["python"])
    np.random.set_state(generators["numpy"])
    torch.set_rng_state(generators["torch"])
    model.action_space.np_random.bit_generator.state = generators["actions"]
    if model.device.type == "cuda" and generators["cuda"] is not None:
        torch.cuda.set_rng_state(generators["cuda"])
