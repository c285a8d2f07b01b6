"""Notes which CPUs and GPUs each running step holds, so that a step can wait for its turn."""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time
from contextlib import contextmanager
from typing import Any, Iterator

from cuda_farm.worker.slurm.allocation import STEPS, Allocation, folder
from cuda_farm.worker.slurm.step import Step

POLL_SECONDS = 0.2


@contextmanager
def turn_of(step: Step, allocation: Allocation) -> Iterator[tuple[int, dict[int, list[int]]]]:
    """Gives the step's number, and each of its nodes with the GPUs that it holds there."""
    is_overlapping, has_said = "overlap" in step.options, False
    while True:
        with _ledger() as ledger:
            held = [each for shares in ledger["running"].values() for each in shares]
            shares = _room_for(step, allocation, [] if is_overlapping else held)
            if shares:
                number, ledger["count"] = ledger["count"], ledger["count"] + 1
                ledger["running"][str(os.getpid())] = [] if is_overlapping else shares
                break
        if not has_said:
            has_said = True
            print("srun: waiting for an earlier step. --overlap would share.", file=sys.stderr)
        time.sleep(POLL_SECONDS)
    try:
        yield number, {share["node"]: share["gpus"] for share in shares}
    finally:
        with _ledger() as ledger:
            del ledger["running"][str(os.getpid())]


def _room_for(step: Step, allocation: Allocation, held: list[Any]) -> list[Any]:
    """Empty if there is none."""
    shares: list[Any] = []
    for node in step.candidates:
        wanted, here = step.shares[len(shares)], [each for each in held if each["node"] == node]
        taken = {gpu for each in here for gpu in each["gpus"]}
        gpus = [gpu for gpu in range(allocation.gpus_per_node) if gpu not in taken]
        cpus = allocation.cpus_per_node - sum(each["cpus"] for each in here)
        if cpus >= wanted.cpus and len(gpus) >= wanted.gpus:
            shares.append({"node": node, "cpus": wanted.cpus, "gpus": gpus[: wanted.gpus]})
            if len(shares) == len(step.shares):
                return shares
        elif node in step.named:
            break
    return []


@contextmanager
def _ledger() -> Iterator[Any]:
    path = folder() / STEPS
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ledger: Any = (
            json.loads(path.read_bytes()) if path.exists() else {"count": 0, "running": {}}
        )
        ledger["running"] = {p: each for p, each in ledger["running"].items() if _is_alive(int(p))}
        yield ledger
        (draft := path.with_suffix(".new")).write_text(json.dumps(ledger))
        draft.replace(path)  # the runtime reads it with no lock


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
