"""Carries a step's tasks to the job's other nodes, and their output and exit status back."""

from __future__ import annotations

import json
import os
import queue
import re
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import Any, Callable, Mapping, Sequence

from cuda_farm.worker.channel import Channel
from cuda_farm.worker.slurm.allocation import ENDED, SCRIPT, Allocation, folder
from cuda_farm.worker.slurm.batch import digests_of_variables
from cuda_farm.worker.slurm.tasks import LocalTasks, OnExit, OnOutput

# The other nodes start a moment after the script does.
CONNECT_SECONDS = 60
POLL_SECONDS = 0.1
LOST = 255


class RemoteTasks:
    def __init__(self, allocation: Allocation, node: int, on_output: OnOutput, on_exit: OnExit):
        self._allocation, self._on_output, self._on_exit = allocation, on_output, on_exit
        self._address = allocation.hosts[node], allocation.ports[node]

    def start(self, command: Sequence[str], tasks: Sequence[Any], *, cwd: str) -> None:
        """The node has variables of its own, so only those that the script has changed go."""
        before = json.loads((folder() / SCRIPT).read_bytes())["variables"]
        now = digests_of_variables()
        changes = {n: os.environ.get(n) for n in {*before, *now} if before.get(n) != now.get(n)}
        self._channel = self._connect()
        step = {"command": list(command), "tasks": list(tasks), "cwd": cwd, "changes": changes}
        self._channel.send({**step, "places": self._allocation.places})
        ranks = {task["rank"] for task in tasks}
        threading.Thread(target=self._follow, args=(ranks,), daemon=True).start()

    def send(self, number: int) -> None:
        with suppress(OSError):
            self._channel.send({"signal": number})

    def _connect(self) -> Channel:
        give_up_at = time.monotonic() + CONNECT_SECONDS
        while True:
            try:
                handle = socket.create_connection(self._address, CONNECT_SECONDS)
                key = bytes.fromhex(self._allocation.key)
                return Channel(handle, key, is_leader=False, may_be_silent=True)
            except OSError as error:
                if time.monotonic() > give_up_at:
                    raise ValueError(f"{self._address[0]} can't be reached: {error}") from None
                time.sleep(POLL_SECONDS)

    def _follow(self, running: set[int]) -> None:
        with suppress(OSError):
            while running:
                message, content = self._channel.receive()
                if "code" in message:
                    running.remove(message["rank"])
                    self._on_exit(message["rank"], message["code"])
                else:
                    self._on_output(message["rank"], message["stream"], content)
        for rank in running:
            self._on_exit(rank, LOST)


def take_steps(allocation: Allocation) -> int:
    """What a node other than the first runs, for as long as the script does."""
    is_stopping, steps = threading.Event(), []
    signal.signal(signal.SIGTERM, lambda *_: is_stopping.set())
    address = allocation.hosts[allocation.node], allocation.ports[allocation.node]
    with socket.create_server(address) as listener:
        listener.settimeout(POLL_SECONDS)
        while not (is_stopping.is_set() or (folder() / ENDED).exists()):
            with suppress(socket.timeout):
                arguments = (listener.accept()[0], allocation)
                steps.append(threading.Thread(target=_run_step, args=arguments, daemon=True))
                steps[-1].start()
    for step in steps if is_stopping.is_set() else ():  # whose tasks are saving
        step.join()
    return 0


def _run_step(handle: socket.socket, allocation: Allocation) -> None:
    try:
        key = bytes.fromhex(allocation.key)
        channel = Channel(handle, key, is_leader=True, may_be_silent=True)
        step = channel.receive()[0]
    except OSError:
        return
    lock, exits = threading.Lock(), queue.SimpleQueue()  # type: ignore[var-annotated]

    def tell(content: bytes = b"", **message: int) -> None:
        with lock, suppress(OSError):
            channel.send(message, content)

    def on_exit(rank: int, code: int) -> None:
        tell(rank=rank, code=code)
        exits.put(rank)

    def pass_on_signals() -> None:
        with suppress(OSError):
            while True:
                tasks.send(channel.receive()[0]["signal"])
        tasks.send(signal.SIGKILL)  # its srun has gone
        channel.close()

    here = _mover(step["places"], allocation.places)
    env = {**os.environ, **{name: v and here(v) for name, v in step["changes"].items()}}
    os.makedirs(cwd := here(step["cwd"]), exist_ok=True)  # noqa: PTH103
    tasks = LocalTasks(lambda rank, stream, text: tell(text, rank=rank, stream=stream), on_exit)
    env = {name: value for name, value in env.items() if value is not None}
    tasks.start(list(map(here, step["command"])), step["tasks"], env=env, cwd=cwd)
    threading.Thread(target=pass_on_signals, daemon=True).start()
    for _ in step["tasks"]:
        exits.get()


def _mover(theirs: Mapping[str, str], ours: Mapping[str, str]) -> Callable[[str], str]:
    """Replaces the first node's paths in a text by this one's."""
    moves = {theirs[name]: ours[name] for name in theirs if name in ours}
    longest_first = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./-])(?:{longest_first})(?![\w.-])")
    return lambda text: pattern.sub(lambda found: moves[found[0]], text)
