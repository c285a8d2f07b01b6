"""Tells whether a process is at work."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import psutil

from cuda_farm.core.secrets.secret_values import hidden, masked

BUSY_CORES = 0.1
BUSY_BYTES_A_SECOND = 2**16
SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
MAX_COMMAND_CHARACTERS, MAX_SEARCHED_CHARACTERS = 60, 4096
_IO_FIELDS = ("rchar", "wchar", "syscw", "read_bytes", "write_bytes")
# What libraries start for themselves. Each has nothing left to do once its program has ended.
_HELPER = re.compile(
    r"from multiprocessing\.|loky\.|wandb-(core|service|xpu)|-m wandb service|wandb/bin/"
    r"|_inductor/compile_worker|torch_shm_manager|ipykernel_launcher"
    r"|^(\S*/)?(orted|prted|hydra_pmi_proxy|(ssh|gpg)-agent|dbus-daemon|git credential-cache)"
)
# These only watch or serve, however much they write.
_WATCHER = re.compile(
    r"(\S*python[\d.]* (-m )?)?(\S*/)?(tensorboard(\.main)?|nvidia-smi|nvtop|nvitop|gpustat|dcgmi"
    r"|h?top|watch|[dv]m?stat|iostat|mpstat|pidstat|sar|free|Xvfb|Xorg|tail( \S+)* -[fF])( |$)"
    r"|\S*/tensorboard_data_server/"
)


class Activity(IntEnum):
    IDLE = 0
    SLIGHT = 1  # it writes a little, or waits for another machine
    BUSY = 2


class Counters(NamedTuple):
    cpu_seconds: float = 0
    read_bytes: int = 0
    written_bytes: int = 0
    disk_bytes: int = 0  # which also count files that are mapped into memory
    writes: int = 0

    def since(self, before: "Counters") -> "Counters":
        return Counters._make(new - old for new, old in zip(self, before, strict=True))


def short_command(command: str, secrets: Sequence[str] = ()) -> str:
    """Only its first words, since an argument may be a secret."""
    command = masked(hidden(command, secrets)[:MAX_SEARCHED_CHARACTERS])
    words = [Path(word).name if os.sep in word else word for word in command.split()[:3]]
    shown = words if words[1:2] == ["-m"] else [w for w in words[:2] if w[:1] != "-"]
    return " ".join(shown)[:MAX_COMMAND_CHARACTERS]


def is_helper(command: str) -> bool:
    return bool(_HELPER.search(command))


def is_watcher(command: str) -> bool:
    return bool(_WATCHER.match(command))


def counters_of(process: psutil.Process) -> Counters:
    times = process.cpu_times()
    # A process's figures take in those of its ended children, and its first thread's don't. A
    # shell that only runs nvidia-smi now and then must show nothing.
    thread = f"task/{process.pid}/" if process.name() in SHELLS else ""
    moved: dict[str, str] = {}
    with suppress(OSError):  # only Linux has it
        lines = Path(f"/proc/{process.pid}/{thread}io").read_text().splitlines()
        moved = dict(line.split(": ") for line in lines)
    cpu_seconds = times.user + times.system + times.children_user + times.children_system
    read, written, writes, *disk = (int(moved.get(name, 0)) for name in _IO_FIELDS)
    return Counters(cpu_seconds, read, written, sum(disk), writes)


def activity_of(
    process: psutil.Process, before: Counters, now: Counters, *, seconds: float
) -> Activity:
    cpu_seconds, read, written, *_ = now.since(before)
    if cpu_seconds >= BUSY_CORES * seconds or read + written >= BUSY_BYTES_A_SECOND * seconds:
        return Activity.BUSY
    states = {connection.status for connection in process.net_connections("tcp")}
    if psutil.CONN_LISTEN in states:  # a server has heartbeats and logs of its own
        return Activity.IDLE
    return Activity.SLIGHT if written or psutil.CONN_ESTABLISHED in states else Activity.IDLE
