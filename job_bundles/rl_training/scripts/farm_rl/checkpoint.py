"""Saves and restores all that a run needs to continue. Episodes that were under way start again."""

import pickle
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from cuda_farm.worker.program import FarmError, saving
from farm_rl.models import class_of
from farm_rl.replay import ReplayFiles
from farm_rl.request import Request
from farm_rl.stand_in import optimizers_of

FORMAT = 1
MODEL, NORMALIZER, STATE = "model.zip", "vecnormalize.pkl", "state.pkl"
BEST = "best_"


def save_model(model: BaseAlgorithm, folder: Path, prefix: str = "") -> None:
    """The model's file also holds its optimizers, schedules and step count."""
    model.save(folder / (prefix + MODEL))
    if normalizer := model.get_vec_normalize_env():
        normalizer.save(str(folder / (prefix + NORMALIZER)))


class Checkpoint:
    def __init__(self, folder: Path, request: Request) -> None:
        self.folder, self._request = folder, request
        self._replay: ReplayFiles | None = None
        self._identity = {"Algorithm": request.algorithm, "Env": request.env.lower()}
        self._identity |= {name: repr(value) for name, value in request.hyperparameters.items()}
        self._state: dict[str, Any] = {}
        if (folder / STATE).exists():
            self._state = pickle.loads((folder / STATE).read_bytes())
            self._check_identity(self._state["identity"])

    @property
    def exists(self) -> bool:
        return bool(self._state)

    @property
    def history(self) -> dict[str, Any]:
        return dict(self._state.get("history", {}))

    def normalized(self, env: VecEnv) -> VecEnv:
        path = self.folder / NORMALIZER
        return VecNormalize.load(str(path), env) if path.exists() else env

    def load(self, env: VecEnv, device: str) -> BaseAlgorithm:
        model: BaseAlgorithm = class_of(self._request, device).load(
            self.folder / MODEL,
            env=env,
            device=device,
            # The first release saved a Discrete whose start it ignored.
            custom_objects={"action_space": env.action_space},
        )
        _count_steps_on_the_cpu(model)
        self.attach(model)
        if self._replay:
            self._replay.load()
        generators = self._state["generators"]
        random.setstate(generators["python"])
        np.random.set_state(generators["numpy"])
        torch.set_rng_state(generators["torch"])
        model.action_space.np_random.bit_generator.state = generators["actions"]
        if device == "cuda" and generators["cuda"] is not None:
            torch.cuda.set_rng_state(generators["cuda"])
        env.seed(self._request.seed + model.num_timesteps)  # or it would replay its first episodes
        return model

    def attach(self, model: BaseAlgorithm) -> None:
        if isinstance(model, OffPolicyAlgorithm):
            self._replay = ReplayFiles(model, self.folder)

    def save(self, model: BaseAlgorithm, history: dict[str, Any], *, is_best: bool = False) -> None:
        generators = {
            "python": random.getstate(),
            "numpy": np.random.get_state(),
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state() if model.device.type == "cuda" else None,
            "actions": model.action_space.np_random.bit_generator.state,
        }
        state = {"format": FORMAT, "identity": self._identity, "generators": generators}
        with saving(self.folder):
            save_model(model, self.folder)
            if is_best:
                save_model(model, self.folder, BEST)
            if self._replay:
                self._replay.save()
            (self.folder / STATE).write_bytes(pickle.dumps(state | {"history": history}))

    def _check_identity(self, saved: dict[str, str]) -> None:
        for name in {**saved, **self._identity}:
            then, now = (each.get(name, "the default") for each in (saved, self._identity))
            if then != now:
                raise FarmError(
                    f"The checkpoint was trained with {name} = {then}, and this run has {now}. "
                    "Only Timesteps may change: put that back, or start a new run."
                )


def _count_steps_on_the_cpu(model: BaseAlgorithm) -> None:
    """Loading puts each count on the GPU, where an optimizer would wait for it at every update."""
    for optimizer in optimizers_of(model):
        if not optimizer.param_groups[0].get("capturable"):
            for state in optimizer.state.values():
                if torch.is_tensor(state.get("step")):
                    state["step"] = state["step"].cpu()
