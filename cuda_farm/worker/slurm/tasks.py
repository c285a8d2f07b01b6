"""Runs the tasks that a step has on this node."""

from __future__ import annotations

import os
import shutil
import subprocess
import threading
from contextlib import suppress
from typing import IO, Any, Callable, Mapping, Sequence

NOT_FOUND = 127
# For the last output of a task, since a daemon that it started may hold the pipe for ever.
DRAIN_SECONDS = 2
CHUNK_BYTES = 2**16

# A task's rank, then the stream and the bytes that it wrote, or its exit status.
OnOutput = Callable[[int, int, bytes], None]
OnExit = Callable[[int, int], None]


def environment_of(task: Mapping[str, Any], base: Mapping[str, str]) -> dict[str, str]:
    """A task has its `rank`, its `variables` and its `gpus`, by their places among the node's."""
    env = {**base, **task["variables"]}
    if task["gpus"] and (visible := base.get("CUDA_VISIBLE_DEVICES")):
        cards = visible.split(",")
        own = dict.fromkeys(cards[gpu % len(cards)] for gpu in task["gpus"])
        env["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    return env


def program_of(command: Sequence[str], env: Mapping[str, str], cwd: str) -> str:
    """Unlike a shell, srun also looks in the working folder."""
    folders = [os.path.join(cwd, each) for each in (*os.get_exec_path(env), ".")]  # noqa: PTH118
    is_path = "/" in command[0]
    return command[0] if is_path else shutil.which(command[0], path=":".join(folders)) or command[0]


class LocalTasks:
    """With no `on_output`, they write where this process does."""

    def __init__(self, on_output: OnOutput | None, on_exit: OnExit) -> None:
        self._on_output, self._on_exit = on_output, on_exit
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(
        self, command: Sequence[str], tasks: Sequence[Any], *, env: Mapping[str, str], cwd: str
    ) -> None:
        pipe = subprocess.PIPE if self._on_output else None
        for task in tasks:
            rank, own = task["rank"], environment_of(task, env)
            try:
                process = subprocess.Popen(
                    [program_of(command, own, cwd), *command[1:]],
                    env=own,
                    cwd=cwd,
                    stdin=subprocess.DEVNULL if rank else None,
                    stdout=pipe,
                    stderr=pipe,
                )
            except OSError as error:
                text = os.fsencode(f"srun: error: {error.filename}: {error.strerror}\n")
                if self._on_output:
                    self._on_output(rank, 2, text)
                else:
                    os.write(2, text)
                self._on_exit(rank, NOT_FOUND)
                continue
            self._processes.append(process)
            threading.Thread(target=self._follow, args=(rank, process), daemon=True).start()

    def send(self, number: int) -> None:
        for process in self._processes:
            process.send_signal(number)

    def _follow(self, rank: int, process: subprocess.Popen[bytes]) -> None:
        readers = [
            threading.Thread(target=self._relay, args=(rank, stream, pipe), daemon=True)
            for stream, pipe in ((1, process.stdout), (2, process.stderr))
            if pipe
        ]
        for reader in readers:
            reader.start()
        code = process.wait()
        for reader in readers:
            reader.join(DRAIN_SECONDS)
        self._on_exit(rank, 128 - code if code < 0 else code)

    def _relay(self, rank: int, stream: int, pipe: IO[bytes]) -> None:
        """Whole lines or drawings of a progress bar only, or those of two tasks would mix."""
        assert self._on_output
        rest = b""
        with pipe, suppress(BrokenPipeError):  # the task then gets a SIGPIPE of its own
            while chunk := os.read(pipe.fileno(), CHUNK_BYTES):
                text = rest + chunk
                end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
                end = len(text) if len(text) - end > CHUNK_BYTES else end
                if end:
                    self._on_output(rank, stream, text[:end])
                rest = text[end:]
            if rest:
                self._on_output(rank, stream, rest)
