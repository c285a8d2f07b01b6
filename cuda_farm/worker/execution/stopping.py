"""Ends a process tree without cutting a checkpoint in half."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from cuda_farm.worker.execution.processes import ProcessTree, rank_of, send, send_while_frozen

TICK_SECONDS = 0.02
KILL_WAIT_SECONDS = 10
WAIT_FOR_QUIET_SECONDS = 3
CLOCK_TICK_SECONDS = 0.01  # by which a file's time may lag
# What a shell script pipes a program's output through. Each ends by itself when the program does.
FILTERS = {"tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "ts", "tr", "cut"}
# Apptainer's parent process would pass its signal on, and the program would get two.
CONTAINER_PARENT = "starter"


def stop_tree(
    tree: ProcessTree,
    *,
    grace_seconds: float,
    is_saving: Callable[[], bool],
    is_between_saves: Callable[[float], bool],
    root_first: bool,
) -> None:
    """SIGTERM for every process, then SIGKILL. Sets `tree.was_cut` if either interrupted a save.

    The first signal waits briefly for a pause between saves. `is_between_saves` is given the
    fraction of that wait that has passed.
    `root_first` is for a program that is known to end its own children.
    """
    started = time.monotonic()
    signalled: set[psutil.Process] = set()
    while members := tree.members():
        grace_used = (time.monotonic() - started) / grace_seconds
        if grace_used >= 1:
            with tree.frozen():
                tree.was_cut |= is_saving()
                tree.was_stopped |= tree.outlives_root or not tree.exited.is_set()
                kill_tree(tree)
            break
        due = [process for process in members if process not in signalled]
        if grace_used < 1 / 2:
            due = _to_signal_first(due, members, is_first_round=not signalled and not root_first)
        # Most programs die of the signal on the spot, so a save that is under way may finish first.
        may_wait = grace_used < (1 if signalled else 1 / 3)
        waited = (time.monotonic() - started) / min(WAIT_FOR_QUIET_SECONDS, grace_seconds / 3)
        if due and not (may_wait and is_saving()) and (signalled or is_between_saves(waited)):
            with tree.frozen():
                saving = is_saving()
                if not (saving and may_wait):
                    tree.was_cut |= saving
                    tree.was_stopped |= tree.is_under_way(tree.members())
                    tree.signalled_at = min(tree.signalled_at, time.time() - CLOCK_TICK_SECONDS)
                    send_while_frozen(due, signal.SIGTERM)
                    signalled.update(due)
        time.sleep(TICK_SECONDS)
    tree.exited.wait(KILL_WAIT_SECONDS)


def _to_signal_first(
    waiting: list[psutil.Process], members: list[psutil.Process], *, is_first_round: bool
) -> list[psutil.Process]:
    """Leaves out those whose death would spoil the save that the signal asks for.

    - A data loader: PyTorch raises in the main process when one dies.
    - A launcher: it kills its ranks soon after its own signal.
    - A process that the signal's handler starts: it is part of the save.
    - A filter such as `tee`: the handler's prints need their pipe.
    """
    by_pid = {process.pid: process for process in members}
    ranks = [process for process in members if rank_of(process)]
    due = []
    for process in waiting:
        with suppress(psutil.Error):
            parent = by_pid.get(process.ppid())
            is_launcher = bool(ranks) and process not in ranks
            is_helper = parent is not None and (not is_first_round or _is_fork(process, parent))
            ends_by_itself = process.name() in (*FILTERS, CONTAINER_PARENT) and len(members) > 1
            if not (is_launcher or is_helper or ends_by_itself):
                due.append(process)
    return due


def _is_fork(process: psutil.Process, parent: psutil.Process) -> bool:
    command = process.cmdline()
    return command == parent.cmdline() or "from multiprocessing." in " ".join(command)


def kill_tree(tree: ProcessTree) -> None:
    deadline = time.monotonic() + KILL_WAIT_SECONDS  # one that is stuck in a driver can't die
    while (members := tree.members()) and time.monotonic() < deadline:
        send(members, signal.SIGKILL)
        time.sleep(TICK_SECONDS)
