"""The public names of the fast paths for Stable-Baselines3, for copies of the RL bundle."""

from cuda_farm.worker.hooks.fast_sb3.atari import processes_for, speed_up_atari
from cuda_farm.worker.hooks.fast_sb3.convolutions import use_faster_layout
from cuda_farm.worker.hooks.fast_sb3.in_numpy.algorithms import STAND_INS
from cuda_farm.worker.hooks.fast_sb3.in_numpy.base import InNumpy
from cuda_farm.worker.hooks.fast_sb3.in_process import InProcess
from cuda_farm.worker.hooks.fast_sb3.off_policy_steps import OffPolicySteps
from cuda_farm.worker.hooks.fast_sb3.stand_in import NAN_LOSS, StandIn, optimizers_of, plain_actions

__all__ = [
    "NAN_LOSS",
    "STAND_INS",
    "InNumpy",
    "InProcess",
    "OffPolicySteps",
    "StandIn",
    "optimizers_of",
    "plain_actions",
    "processes_for",
    "speed_up_atari",
    "use_faster_layout",
]
