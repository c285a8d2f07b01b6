"""Shares the environments of a DummyVecEnv among processes, each of which steps several.

The processes are forks, so each environment goes on from its state of that moment.
"""

import mmap
import os
import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from multiprocessing import Pipe
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from .in_process import empty_results, step_each

Path = tuple[str, ...]  # of attributes, from an environment


class Spread(DummyVecEnv):
    """It keeps its copies of the environments that have moved, which now only show their types."""

    _envs: list[Any]
    _helpers: list["_Helper"]
    _results: list[Any]
    _own: int

    @classmethod
    def take_over(cls, vector: DummyVecEnv, processes: int) -> None:
        """This process keeps the first share, so that it works while it would otherwise wait."""
        envs, results, helpers = vector.envs, list(map(_shared, empty_results(vector))), []
        own, *shares = np.array_split(np.arange(len(envs)), processes)
        reachable: list[Any] = envs[: len(own)]
        for share in (slice(each[0], each[-1] + 1) for each in shares):
            helpers.append(helper := _Helper(share, envs[share], [r[share] for r in results]))
            reachable += [_Remote(helper, n, ()) for n in range(len(envs[share]))]
        vars(vector).update(_envs=reachable, _helpers=helpers, _results=results, _own=len(own))
        vector.__class__ = type(type(vector).__name__, (cls,), {})

    @property
    def envs(self) -> list[Any]:  # type: ignore[override]
        return self._envs

    @property
    def processes(self) -> int:
        return len(self._helpers) + 1

    def step_wait(self) -> VecEnvStepReturn:
        actions, results = np.asarray(self.actions), self._results
        for helper in self._helpers:
            helper.send("step", actions[helper.share].tolist())
        infos = step_each(self._envs[: self._own], actions, results, self.reset_infos)
        for helper in self._helpers:
            theirs, resets = helper.reply()
            infos += theirs
            for index, info in resets.items():
                self.reset_infos[helper.share.start + index] = info
        return results[0].copy(), results[1].copy(), results[2].copy(), infos

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return [
            is_wrapped(vars(self)["envs"][n], wrapper_class) for n in self._get_indices(indices)
        ]

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()
        for env in vars(self)["envs"]:
            env.close()


class _Helper:
    def __init__(self, share: slice, envs: list[Any], results: list[Any]) -> None:
        self.share, self._unanswered = share, 0
        self._line, theirs = Pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about other threads, whose locks it never needs
            self._pid = os.fork()
        if not self._pid:
            try:
                self._line.close()
                _serve(theirs, _Served(envs, results))
            finally:
                os._exit(0)
        theirs.close()

    def send(self, *request: Any) -> None:
        with suppress(ConnectionError):  # which waiting for the reply reports
            self._line.send(request)
        self._unanswered += 1

    def reply(self) -> Any:
        """To the last request. An exception may have kept earlier ones from being read."""
        while self._unanswered:
            try:
                error, value = self._line.recv()
            except (EOFError, ConnectionError):
                raise RuntimeError("A process that steps environments has died.") from None
            self._unanswered -= 1
        if error:
            raise error from RuntimeError(f"In a process that steps environments:\n{value}")
        return value

    def ask(self, *request: Any) -> Any:
        self.send(*request)
        return self.reply()

    def close(self) -> None:
        if not self._line.closed:
            self.send()  # later forks hold this end too, so closing it isn't enough
            self._line.close()
            with suppress(ChildProcessError):
                os.waitpid(self._pid, 0)


class _Served:
    """What a helper can be asked for."""

    def __init__(self, envs: list[Any], results: list[Any]) -> None:
        self._envs, self._results = envs, results

    def step(self, actions: list[int]) -> Any:
        resets: dict[int, Any] = {}
        return step_each(self._envs, actions, self._results, resets), resets

    def get(self, index: int, path: Path) -> Any:
        """An ellipsis stands for what has to be used where it is."""
        value = reduce(getattr, path, self._envs[index])
        return ... if _must_stay(value) else value

    def call(self, index: int, path: Path, arguments: Any, options: Any) -> Any:
        method: Callable[..., Any] = reduce(getattr, path, self._envs[index])
        return method(*arguments, **options)

    def find(self, index: int, path: Path, name: str) -> Path:
        """The path at which `get_wrapper_attr` finds the name."""
        env = reduce(getattr, path, self._envs[index])
        while not hasattr(env, name) and isinstance(env, gym.Wrapper):
            env, path = env.env, (*path, "env")
        return (*path, name)


class _Remote:
    """An environment in a helper, or something of it that can't be copied here."""

    __slots__ = ("_helper", "_index", "_path")
    _helper: _Helper
    _index: int
    _path: Path

    def __init__(self, helper: _Helper, index: int, path: Path) -> None:
        for name, value in zip(self.__slots__, (helper, index, path), strict=True):
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._at((*self._path, name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._helper.ask("call", self._index, (*self._path, "__setattr__"), (name, value), {})

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._helper.ask("call", self._index, self._path, arguments, options)

    def get_wrapper_attr(self, name: str) -> Any:
        return self._at(self._helper.ask("find", self._index, self._path, name))

    def _at(self, path: Path) -> Any:
        value = self._helper.ask("get", self._index, path)
        return _Remote(self._helper, self._index, path) if value is ... else value


def _must_stay(value: Any) -> bool:
    is_emulator = type(value).__name__ == "ALEInterface"
    return callable(value) or is_emulator or isinstance(value, gym.Env)


def _serve(line: Any, served: _Served) -> None:
    """Until its parent has gone, which may well need it for a last save after a signal."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    while request := line.recv():
        try:
            line.send((None, getattr(served, request[0])(*request[1:])))
        except Exception as error:
            line.send((error, traceback.format_exc()))


def _shared(array: Any) -> Any:
    return np.frombuffer(mmap.mmap(-1, array.nbytes), array.dtype).reshape(array.shape)
