"""`--speed-up`: puts the fast paths under each `learn` of a user's script, or says why not."""

import functools
import os
from contextlib import ExitStack
from typing import Any

import torch
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from .. import protocol, trial
from ..attributes import replaced, wrapped
from . import atari
from .borrowed import Borrowed, borrow
from .convolutions import use_faster_layout
from .in_process import step_without_copies
from .step_locals import StepLocals

# A method, since that is all that can be called in the processes of a SubprocVecEnv.
ATARI_METHOD = "cuda_farm_speed_up"


def install() -> None:
    for kind in (OnPolicyAlgorithm, OffPolicyAlgorithm):
        kind.learn = _sped_up(kind.learn)  # type: ignore[method-assign]
    setattr(AtariWrapper, ATARI_METHOD, atari.speed_up_game)


def _sped_up(learn: Any) -> Any:
    @functools.wraps(learn)
    def sped_up_learn(model: Any, *arguments: Any, **options: Any) -> Any:
        def set_up(original: Any, *arguments: Any, **options: Any) -> Any:
            unwrapping.close()  # or a save would pickle this
            total, callback = original(*arguments, **options)
            return total, _Relay(model, callback, afterwards)

        with ExitStack() as afterwards, ExitStack() as unwrapping:
            unwrapping.enter_context(wrapped(model, _setup_learn=set_up))
            return learn(model, *arguments, **options)

    return sped_up_learn


class _Relay(CallbackList):
    """It takes the model over last, since the script's callbacks may change it as they start."""

    def __init__(self, model: Any, callback: BaseCallback, afterwards: ExitStack) -> None:
        super().__init__([callback])
        self.model, self._afterwards = model, afterwards
        for event in ("update_locals", "on_step", "on_rollout_start", "on_rollout_end"):
            setattr(self, event, getattr(callback, event))  # which spares each step a call

    def _on_training_start(self) -> None:
        model, name = self.model, type(self.model).__name__
        self.locals = StepLocals(self.locals)
        super()._on_training_start()
        self._speed_up_environments()
        was_on_gpu = model.device.type != "cpu"
        if use_faster_layout(model):
            policy: Any = model.policy
            self._afterwards.callback(policy.to, memory_format=torch.contiguous_format)
            _say(f"runs {name}'s convolutions in the layout that is faster on a CPU")
        elif why := borrow(model, is_watched=_is_watching(self), on_early_return=_say_why_not):
            _say_why_not(model, why)
        else:
            self._afterwards.callback(self._give_back)
            where = ", on the CPU since its network is small" * was_on_gpu
            _say(f"trains {name} on the fast path{where}")

    def _on_training_end(self) -> None:
        self._give_back()
        super()._on_training_end()

    def _give_back(self) -> None:
        if isinstance(self.model, Borrowed):
            self.model.give_back()

    def _speed_up_environments(self) -> None:
        env: Any = self.model.env
        *_, vector = atari.vector_layers(env)
        games = f"{vector.num_envs} Atari game{'s' * (vector.num_envs > 1)}"
        if processes := atari.speed_up_atari(env, cores=int(os.environ["CUDA_FARM_CORES"])):
            _say(f"steps {games} in {processes} process{'es' * (processes > 1)}")
        elif type(vector) is SubprocVecEnv and vector.has_attr(ATARI_METHOD):
            atari.keep_frames_whole(env)
            if all(vector.env_method(ATARI_METHOD)):
                _say(f"redraws less of {games}. With no SubprocVecEnv they would be quicker still")
        elif isinstance(vector, DummyVecEnv) and vector.has_attr(ATARI_METHOD):
            _say(f"leaves {games} alone, as it covers only Stable-Baselines3's own wrappers")
        if type(vector) is DummyVecEnv and "step_wait" not in vars(vector):
            lean = functools.partial(step_without_copies, vector)
            self._afterwards.enter_context(replaced(vector, step_wait=lean))


def _is_watching(callback: Any) -> bool:
    """Whether anything would notice steps that it isn't shown."""
    if type(callback) in (CallbackList, _Relay) or type(callback).__module__.startswith(
        protocol.PACKAGE
    ):
        return any(map(_is_watching, callback.callbacks))
    return type(callback) is not ConvertCallback or callback.callback is not None


def _say_why_not(model: Any, why: str) -> None:
    _say(f"leaves {type(model).__name__}'s learning as it is, as the fast path {why}")


def _say(text: str) -> None:
    trial.report(protocol.SPEED_UP, text=text)
