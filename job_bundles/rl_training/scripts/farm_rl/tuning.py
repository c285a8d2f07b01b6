"""Measures which vector environment, device and threads to use. No hyperparameter changes."""

import functools
import gc
import math
import multiprocessing
import signal
import time
import warnings
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv
from threadpoolctl import threadpool_limits

from cuda_farm.worker.fast_sb3 import InNumpy, processes_for, use_faster_layout
from cuda_farm.worker.program import FarmError
from farm_rl.clock import Clock, Enough
from farm_rl.environments import Environments, Timed
from farm_rl.models import build_model
from farm_rl.request import Request

MEASURE_SECONDS = 0.25
FORK_TIMEOUT_SECONDS = 120
GPU_WARM_UP_ROUNDS = 8  # by which each graph has been captured
# About what a step's round trip to another process costs.
PIPE_SECONDS = 100e-6
# More threads, processes or a GPU must earn their cost, and a short measurement is noisy.
WORTHWHILE = 1.15


@dataclass(frozen=True)
class Placement:
    device: str
    threads: int

    def __str__(self) -> str:
        return "GPU" if self.device == "cuda" else f"CPU, {_threads(self.threads)}"

    def apply(self) -> None:
        torch.set_num_threads(self.threads)
        threadpool_limits(self.threads, user_api="blas")


def tune_process() -> None:
    # Checking each distribution's arguments also makes the CPU wait for the GPU.
    torch.distributions.Distribution.set_default_validate_args(False)
    warnings.filterwarnings("ignore", "You are trying to run .* on the GPU")  # that is measured
    warnings.filterwarnings(
        "ignore", ".* is ignored because a custom .*NStepReplayBuffer"
    )  # untrue


def tune_model(model: BaseAlgorithm) -> None:
    if isinstance(model, InNumpy):
        torch.set_num_threads(1)  # its idle threads would spin on the cores that NumPy's need
    use_faster_layout(model)


@functools.cache
def why_no_gpu() -> str:
    """Tries the GPU once, so that the report agrees with the choice of device."""
    if not torch.version.cuda:
        return "this PyTorch is a CPU build"
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise  # the runtime then gives this trial more room
        return f"the GPU doesn't work ({str(error).splitlines()[0]})"
    return ""


def choose_vectorization(environments: Environments, cores: int) -> tuple[bool, str]:
    """Whether each environment gets a process, and why."""
    if environments.is_fast_atari:
        processes = processes_for(environments.count, cores)
        return False, f"on the fast path for Atari, in {processes} process{'es' * (processes > 1)}"
    if environments.count == 1 or cores == 1:
        reason = "there is only one" if environments.count == 1 else "this trial has one core"
        return False, f"in this process, as {reason}"
    here = _step_seconds(environments.for_training())
    if here < PIPE_SECONDS:
        return False, f"in this process: a step takes {_short(here)}, less than a trip to another"
    apart = None if torch.cuda.is_initialized() else _step_seconds_apart(environments)  # type: ignore[no-untyped-call]
    if apart is None:
        return False, "in this process, as they don't work in forked ones"
    figures = f"a step takes {_short(here)} in this process and {_short(apart)} spread over others"
    is_apart = apart * WORTHWHILE < here
    return is_apart, f"{'in a process each' if is_apart else 'in this process'}: {figures}"


def choose_placement(
    request: Request, environments: Environments, cores: int
) -> tuple[Placement, str]:
    no_gpu = "Device is cpu" if request.device == "cpu" else why_no_gpu()
    if request.device == "cuda":
        if no_gpu:
            raise FarmError(f"Device = cuda, and {no_gpu}. Use a GPU fleet, or set Device to auto.")
        return Placement("cuda", 1), "Device is cuda"
    options = [Placement("cpu", threads) for threads in sorted({1, min(cores, 4), cores})]
    options += [] if no_gpu else [Placement("cuda", 1)]
    if len(options) == 1:
        return options[0], f"{no_gpu}, and this trial has one core"
    with closing(Timed(environments.normalized(environments.for_training()))) as env:
        costs = {option: _network_seconds(request, env, option) for option in options}
    gc.collect()  # the throwaway models hold cycles
    best = options[0]
    for option in options[1:]:
        best = option if costs[option] * WORTHWHILE < costs[best] else best
    reasons = [f"{_short(costs.pop(best))} a step"]
    for option, cost in costs.items():
        name = "the GPU" if option.device == "cuda" else _threads(option.threads)
        where = " on the CPU" if best.device == "cuda" else ""
        reasons.append(f"{name}{where} took {_short(cost)}")
    return best, "; ".join(filter(None, [*reasons, no_gpu]))


def _threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def _short(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def _step_seconds(env: VecEnv) -> float:
    with closing(env):
        env.reset()
        actions = np.array([env.action_space.sample() for _ in range(env.num_envs)])
        env.step(actions)  # the first is slow, most of all in a new process
        started, steps = time.perf_counter(), 0
        while (spent := time.perf_counter() - started) < MEASURE_SECONDS or steps < 3:
            env.step(actions)
            steps += 1
    return spent / steps / env.num_envs


def _step_seconds_apart(environments: Environments) -> float | None:
    """None if they crash or hang, as one that holds a GPU or a renderer may after a fork."""

    def give_up(*_: object) -> None:
        for child in multiprocessing.active_children():
            child.kill()  # which ends the wait for it

    handler = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(FORK_TIMEOUT_SECONDS)
    try:
        return _step_seconds(environments.for_training(in_subprocesses=True))
    except (EOFError, ConnectionError):
        give_up()
        return None
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)


class _Probe(Clock):
    """Stops after the rounds that warm up and MEASURE_SECONDS of others."""

    def __init__(self, env: Timed, *, is_on_gpu: bool) -> None:
        super().__init__(env)
        self._is_on_gpu = is_on_gpu
        self.warm_steps, self.rounds = 0, 0

    def between_rollouts(self) -> None:
        if not self.warm_steps:
            if self.model._n_updates >= (GPU_WARM_UP_ROUNDS if self._is_on_gpu else 1):
                self.warm_steps = self.model.num_timesteps
                self.restart()
            return
        self.rounds += 1
        if sum(self.seconds.values()) > MEASURE_SECONDS:
            raise Enough

    def on_rollout_start(self) -> None:
        if self._is_on_gpu:  # or a graph's time would count as inference
            torch.cuda.synchronize()
        super().on_rollout_start()


def short_rounds(request: Request, env: VecEnv) -> tuple[dict[str, Any], float]:
    """Settings for a throwaway model, and the real run's learning a step in its rounds."""
    settings, envs = request.hyperparameters, env.num_envs
    changes: dict[str, Any] = {}
    if request.algorithm == "ppo":
        has_images = len(env.observation_space.shape or ()) > 2
        samples = settings.get("batch_size", 64) * (1 if has_images else 4)
        changes = {"n_steps": min(settings.get("n_steps", 2048), math.ceil(samples / envs))}
        changes["n_epochs"] = 1
        learning_a_step = settings.get("n_epochs", 10) / (changes["n_steps"] * envs)
    elif request.algorithm == "a2c":
        learning_a_step = 1 / (settings.get("n_steps", 5) * envs)
    else:
        every = settings.get("train_freq", (4 if request.algorithm == "dqn" else 1,))[0] * envs
        updates = settings.get("gradient_steps", 1)
        learning_a_step = 1 if updates < 0 else updates / every
        changes = {"learning_starts": 0, "buffer_size": 1000 * envs, "train_freq": 1}
        # Hindsight replay can't sample before an episode has ended, which may take long.
        changes |= {"gradient_steps": 1, "replay_buffer_class": None, "replay_buffer_kwargs": None}
        changes["optimize_memory_usage"] = False
    return changes, learning_a_step


def _network_seconds(request: Request, env: Timed, placement: Placement) -> float:
    """For each environment step. A throwaway model runs short rounds with the real batch size."""
    placement.apply()
    changes, learning_a_step = short_rounds(request, env)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = build_model(request, env, placement.device, **changes)
    tune_model(model)
    model.set_logger(Logger(None, []))
    probe = _Probe(env, is_on_gpu=placement.device == "cuda")
    with suppress(Enough):
        model.learn(10**9, callback=probe, log_interval=None)  # type: ignore[arg-type]
    seconds, steps = probe.seconds, model.num_timesteps - probe.warm_steps
    return seconds["inference"] / steps + seconds["learning"] / probe.rounds * learning_a_step
