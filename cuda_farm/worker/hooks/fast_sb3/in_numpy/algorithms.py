"""The stand-in for each of the stock algorithms."""

from typing import Any

from stable_baselines3 import A2C, DQN, PPO, SAC, TD3

from .a2c import FastA2C
from .dqn import FastDQN
from .ppo import FastPPO
from .sac import FastSAC
from .td3 import FastTD3

STAND_INS: dict[type, Any] = {PPO: FastPPO, A2C: FastA2C, DQN: FastDQN, SAC: FastSAC, TD3: FastTD3}
