"""Waits for the children that a program has left running, and says what became of them."""

import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.worker.execution.activity import SHELLS
from cuda_farm.worker.execution.gpus import Card
from cuda_farm.worker.execution.halt import Reason
from cuda_farm.worker.execution.leftovers import Leftovers
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.scheduling.context import TaskContext

POLL_SECONDS = 0.1
SILENT_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class LeftoversEnding:
    exit_code: int = 0
    stopped_by: Reason | None = None
    failed_child: str = ""
    problem: str = ""


def see_to_leftovers(
    tree: ProcessTree,
    context: TaskContext,
    cards: Sequence[Card],
    asked_to_stop: Callable[[], Reason | None],
    label: str,
) -> LeftoversEnding:
    """Returns when the caller should end those that remain."""

    def on_gpu() -> set[int]:
        readings = (context.gpus.read(card) for card in cards)
        return {pid for reading in readings if reading.busy_percent for pid in reading.mib_by_pid}

    first = Path(context.spec.command[0]).name
    leftovers = Leftovers(tree, is_of_shell=first in SHELLS or first.endswith(".sh"), on_gpu=on_gpu)
    if tree.root.returncode:
        if names := leftovers.names():
            say(f"{label}The program has failed, so what it left running is ended: {names}.")
        return LeftoversEnding()
    tree.outlives_root, say_at = True, time.monotonic() + SILENT_SECONDS
    while leftovers.are_at_work():
        if reason := asked_to_stop():
            return LeftoversEnding(exit_code=-signal.SIGTERM, stopped_by=reason)
        if time.monotonic() > say_at and (names := leftovers.names()):
            say(f"{label}The program has ended. Waiting for what it left running: {names}.")
            say_at = float("inf")
        time.sleep(POLL_SECONDS)
    tree.outlives_root = False
    if leftovers.has_overstayed:
        return LeftoversEnding(exit_code=1, problem=leftovers.overstay())
    if names := leftovers.names():
        say(f"{label}Ended what the program left running, which did no work: {names}.")
    code, child = leftovers.failure() or (0, "")
    return LeftoversEnding(exit_code=code, failed_child=child)
