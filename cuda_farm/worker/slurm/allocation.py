"""The folder through which the runtime and a batch script's commands talk, on each node."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.worker.hooks.protocol import SLURM_VARIABLE

# The runtime writes these.
ALLOCATION = "allocation.json"
STOPPING = "stopping"  # every process is about to get a SIGTERM of its own
ENDED = "ended"  # on the other nodes: the script is over

# The commands write these.
SCRIPT = "script.json"  # the script's process, as it started
STEPS = "steps.json"
REQUEUE = "requeue"
FAILURES = "failures"  # a line for each: its exit status, and what had it


@dataclass(frozen=True)
class Allocation:
    variables: dict[str, str]  # Slurm's, as the script first had them
    hosts: list[str]
    node: int  # this one's place among those
    tasks: int
    cpus_per_task: int
    cpus_per_node: int
    gpus_per_node: int
    script: str
    output: str
    error: str
    appends: bool
    may_requeue: bool
    seconds: int
    commands: str  # their folder
    # Paths that differ from node to node, by a name that doesn't.
    places: dict[str, str]
    ports: list[int]  # on which each node takes steps
    key: str

    @classmethod
    def read(cls) -> Allocation:
        return cls(**json.loads((folder() / ALLOCATION).read_bytes()))


def folder() -> Path:
    return Path(os.environ[SLURM_VARIABLE])


def note_failure(code: int, what: str) -> None:
    """The job then fails, even if its script goes on and exits with 0."""
    with (folder() / FAILURES).open("a", encoding="utf-8", errors="replace") as file:
        file.write(f"{code} {what}\n")


def spread(tasks: int, nodes: int) -> list[int]:
    """How many each node gets."""
    return [tasks // nodes + (node < tasks % nodes) for node in range(nodes)]


def compressed(counts: list[int]) -> str:
    """As in `2(x3),1`, for counts that never rise."""
    times = {count: counts.count(count) for count in counts}
    return ",".join(f"{count}(x{n})" if n > 1 else str(count) for count, n in times.items())


def hosts_in(text: str) -> list[str]:
    """From a list such as `gpu[01-03,7],login`."""
    names = []
    for item in re.findall(r"(?:[^,\s\[]|\[[^\]]*\])+", text):
        found = re.search(r"\[([\d,-]+)\]", item)
        if not found:
            names.append(item)
            continue
        for part in found[1].split(","):
            first, _, last = part.partition("-")
            for number in range(int(first), int(last or first) + 1):
                names += hosts_in(item.replace(found[0], str(number).zfill(len(first)), 1))
    return names
