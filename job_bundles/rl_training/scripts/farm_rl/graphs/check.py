"""Decides whether to use the graphs, by training a throwaway model with them and another without.

It runs in a fork, before this process has touched CUDA: a failed capture can spoil a context.
"""

import copy
import itertools
import multiprocessing
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from farm_rl import tuning
from farm_rl.environments import Environments
from farm_rl.models import build_model
from farm_rl.request import Request

ROUNDS = 12
RECORDED_STEPS = 32
TIMEOUT_SECONDS = 120
# Of each tensor's change. Adam magnifies the rounding of small gradients, and cuDNN's varies.
TOLERANCE = 0.1


def check_graphs(request: Request, environments: Environments) -> Request:
    """The request, with `why_no_graphs` set if they aren't to be used."""
    if request.why_no_graphs or request.device == "cpu" or not torch.version.cuda:
        return replace(request, why_no_graphs=request.why_no_graphs or "needs a GPU")
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_report, args=(request, environments, writer))
    child.start()
    writer.close()
    try:
        why = reader.recv() if reader.poll(TIMEOUT_SECONDS) else "hung in its check"
    except EOFError:
        why = "crashed in its check"
    child.kill()
    child.join()
    return replace(request, why_no_graphs=why)


def _report(request: Request, environments: Environments, writer: Connection) -> None:
    torch.set_num_threads(1)  # the parent's thread pool didn't come along
    warnings.simplefilter("ignore")
    try:
        writer.send(_objection(request, environments))
    except Exception as error:
        writer.send(f"failed its check ({' '.join(str(error).split())[:200]})")


def _objection(request: Request, environments: Environments) -> str:
    with closing(_Recorded(environments.for_training())) as env:
        graphs = [_Run(request, environments.normalized(env))]
        if why := getattr(graphs[0].model, "why_stock", "takes no callback"):
            return str(why)
        graphs[0].measure()
        # The real buffer is far larger than the throwaway's, and may have to stay in RAM.
        if getattr(graphs[0].model, "may_copy_buffer", False):
            graphs.append(_Run(request, environments.normalized(env)))
            graphs[1].model.may_copy_buffer = False
            graphs[1].measure()
        stock = _Run(replace(request, why_no_graphs="is compared"), environments.normalized(env))
        stock.measure()
    return next(filter(None, (_difference(each, stock) for each in graphs)), "")


def _difference(graphs: "_Run", stock: "_Run") -> str:
    if np.isclose(graphs.actions, stock.actions, atol=0.02).mean() < 1 - TOLERANCE:
        return "chose other actions than stock in its check"
    for name, change in stock.changes.items():
        if not (graphs.changes[name] - change).norm() <= TOLERANCE * change.norm() + 1e-6:
            return f"differed from stock in its check, in {name}"
    if graphs.seconds > stock.seconds:
        return f"was slower in its check ({graphs.seconds / stock.seconds:.1f} times stock's time)"
    return ""


class _Run:
    """Each starts from the same seed, and so from the same weights and random numbers."""

    def __init__(self, request: Request, env: VecEnv) -> None:
        changes, _ = tuning.short_rounds(request, env)
        changes["learning_rate"] = LinearSchedule(3e-4, 1e-5, 1)  # which a graph must follow
        changes |= {"exploration_initial_eps": 0.3} if request.algorithm == "dqn" else {}
        self.model: Any = build_model(request, env, "cuda", **changes)
        self.model.set_logger(Logger(None, []))

    def measure(self) -> None:
        model, before = self.model, self._weights()
        buffer = getattr(model, "rollout_buffer", None)
        steps = ROUNDS * model.n_envs * (model.n_steps if buffer else 1)
        model.learn(steps, log_interval=None)
        self.changes = {name: now - before[name] for name, now in self._weights().items()}
        actions = buffer.actions if buffer else model.replay_buffer.actions[:ROUNDS]
        # Stock's update has reordered a rollout's.
        is_flat = buffer and buffer.generator_ready
        self.actions = (actions if is_flat else actions.swapaxes(0, 1)).flatten()
        started = time.perf_counter()
        model.learn(steps, log_interval=None, reset_num_timesteps=False)
        torch.cuda.synchronize()
        self.seconds = time.perf_counter() - started

    def _weights(self) -> dict[str, torch.Tensor]:
        weights = dict(self.model.policy.named_parameters())
        if getattr(self.model, "log_ent_coef", None) is not None:
            weights["log_ent_coef"] = self.model.log_ent_coef
        return {name: each.detach().cpu().clone() for name, each in weights.items()}


class _Recorded(VecEnvWrapper):
    """Plays the same real steps after each reset, whatever the actions are."""

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env)
        self._first, self._steps = env.reset(), []
        for _ in range(RECORDED_STEPS):
            actions = np.array([env.action_space.sample() for _ in range(env.num_envs)])
            self._steps.append(copy.deepcopy(env.step(actions)))

    def reset(self) -> Any:
        self._playing: Iterator[Any] = itertools.cycle(self._steps)
        return copy.deepcopy(self._first)

    def step_async(self, actions: Any) -> None:
        pass

    def step_wait(self) -> Any:
        return copy.deepcopy(next(self._playing))
