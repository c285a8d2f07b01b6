"""Saves and restores all that a run needs to continue. Episodes that were under way start again."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from cuda_farm.worker.fast_sb3 import optimizers_of
from cuda_farm.worker.program import FarmError, saving
from farm_rl.generators import generators_of, restore_generators
from farm_rl.models import class_of
from farm_rl.replay import ReplayFiles
from farm_rl.request import Request

FORMAT = 1
MODEL, NORMALIZER, STATE = "model.zip", "vecnormalize.pkl", "state.pkl"
BEST = "best_"


def _files_of(model: BaseAlgorithm, prefix: str = "") -> dict[str, bytes]:
    """The model's file also holds its optimizers, schedules and step count."""
    model.save(archive := io.BytesIO())
    files = {prefix + MODEL: archive.getvalue()}
    if normalizer := model.get_vec_normalize_env():
        files[prefix + NORMALIZER] = pickle.dumps(normalizer)
    return files


class Checkpoint:
    def __init__(self, folder: Path, request: Request) -> None:
        self.folder, self._request = folder, request
        self._replay: ReplayFiles | None = None
        self._unsaved_best: dict[str, bytes] = {}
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

    @property
    def has_unsaved_best(self) -> bool:
        return bool(self._unsaved_best)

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
        restore_generators(model, self._state["generators"])
        env.seed(self._request.seed + model.num_timesteps)  # or it would replay its first episodes
        return model

    def attach(self, model: BaseAlgorithm) -> None:
        if isinstance(model, OffPolicyAlgorithm):
            self._replay = ReplayFiles(model, self.folder)

    def keep_as_best(self, model: BaseAlgorithm) -> None:
        """It goes into the next save, so that a run which keeps improving saves no more often."""
        self._unsaved_best = _files_of(model, BEST)

    def save(self, model: BaseAlgorithm, history: dict[str, Any]) -> None:
        state = {"format": FORMAT, "identity": self._identity, "generators": generators_of(model)}
        with saving(self.folder):
            for name, content in (_files_of(model) | self._unsaved_best).items():
                (self.folder / name).write_bytes(content)
            if self._replay:
                self._replay.save()
            (self.folder / STATE).write_bytes(pickle.dumps(state | {"history": history}))
        self._unsaved_best = {}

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
