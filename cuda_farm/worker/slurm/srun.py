"""Runs a command as the tasks of a step, and exits with the highest of their statuses."""

from __future__ import annotations

import json
import os
import queue
import re
import signal
import stat
import sys
import threading
from pathlib import Path
from typing import Any, Iterator, Mapping

from cuda_farm.core.slurm_options import SRUN
from cuda_farm.worker.hooks.protocol import NODES_VARIABLE
from cuda_farm.worker.slurm import mpi
from cuda_farm.worker.slurm.allocation import SCRIPT, STOPPING, Allocation, folder, note_failure
from cuda_farm.worker.slurm.ledger import turn_of
from cuda_farm.worker.slurm.log_files import ready_file
from cuda_farm.worker.slurm.other_nodes import RemoteTasks
from cuda_farm.worker.slurm.step import Step
from cuda_farm.worker.slurm.tasks import LocalTasks

_PASSED_ON = ("HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "CONT", "URG", "XCPU")
# A script may well end a server of its own with one of these, or stop reading a step's output.
_ASKED_TO_END = {128 + number for number in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)}
KILL_AFTER_SECONDS = 30


def srun(words: list[str], allocation: Allocation) -> int:
    # A shell starts a background job with SIGINT ignored.
    is_unheeded = signal.getsignal(signal.SIGINT) == signal.SIG_IGN or _is_piped()
    code, command = 1, words
    try:
        options, command = SRUN.read(words)
        if not command:
            raise ValueError("No command was given.")
        step = Step(dict(options), allocation)
        with turn_of(step, allocation) as (number, gpus_by_node):
            code = _run(
                command, step, dict(_tasks(step, number, gpus_by_node, allocation)), allocation
            )
    finally:
        if code and is_unheeded and code not in _ASKED_TO_END:
            note_failure(code, f"`srun {' '.join(Path(word).name for word in command[:2])}`")
    return code


def _is_piped() -> bool:
    """Then the script gets the status of `tee`, or of whatever comes last."""
    output = os.fstat(1)
    of_script = json.loads((folder() / SCRIPT).read_bytes())["output"]
    return stat.S_ISFIFO(output.st_mode) and output.st_ino != of_script


def _tasks(
    step: Step, number: int, gpus_by_node: Mapping[int, list[int]], allocation: Allocation
) -> Iterator[tuple[int, list[Any]]]:
    """Each node with its tasks. Ranks go to the nodes in blocks."""
    shared, first = step.variables(number, list(gpus_by_node)), 0
    if len(gpus_by_node) > 1:
        shared[NODES_VARIABLE] = str(len(gpus_by_node))
    for place, (share, (node, held)) in enumerate(zip(step.shares, gpus_by_node.items())):
        ranks, tasks = range(first, first + share.tasks), []
        for rank in ranks:
            variables = {
                "SLURM_PROCID": str(rank),
                "SLURM_LOCALID": str(rank - first),
                "SLURM_NODEID": str(place),
                "SLURM_GTIDS": ",".join(map(str, ranks)),
                "SLURMD_NODENAME": allocation.hosts[node],
            }
            if gpus := held or range(allocation.gpus_per_node):
                variables["SLURM_STEP_GPUS"] = ",".join(map(str, gpus))
                variables["SLURM_GPUS_ON_NODE"] = str(len(gpus))
            own = step.gpus_of_task(held, rank - first)
            tasks.append({"rank": rank, "gpus": own, "variables": {**shared, **variables}})
        first += share.tasks
        yield node, tasks


def _run(
    command: list[str], step: Step, by_node: dict[int, list[Any]], allocation: Allocation
) -> int:
    tasks, options = [task for each in by_node.values() for task in each], step.options
    output = _Output(options, tasks, allocation)
    cwd = str(Path(options.get("chdir", ".")).absolute())
    if tasks[1:] and options.get("mpi") != "none" and mpi.uses_mpi(command):
        if list(by_node) != [0]:
            raise ValueError(
                "It can't start MPI on several nodes. Run the program itself, with "
                "`cuda-farm run --nodes N -p Launcher=mpi`."
            )
        command, task = mpi.under_mpiexec(command, tasks)
        tasks = by_node[0] = [task]
    exits: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()
    groups: list[LocalTasks | RemoteTasks] = []

    def on_exit(rank: int, code: int) -> None:
        exits.put((rank, code))

    def pass_on(number: int, _: object = None) -> None:
        if not (number == signal.SIGTERM and (folder() / STOPPING).exists()):
            for group in groups:
                group.send(number)

    for name in _PASSED_ON:
        signal.signal(getattr(signal, f"SIG{name}"), pass_on)
    for node, own in sorted(by_node.items(), reverse=True):  # so that a lost node starts nothing
        if node:
            remote = RemoteTasks(allocation, node, output.write, on_exit)
            remote.start(command, own, cwd=cwd)
            groups.append(remote)
        else:
            is_plain = len(tasks) == 1 and not options.keys() & {"label", "output", "error"}
            groups.append(local := LocalTasks(None if is_plain else output.write, on_exit))
            local.start(command, own, env=os.environ, cwd=cwd)

    highest = 0
    for _ in tasks:
        rank, code = exits.get()
        if code and tasks[1:] and not (folder() / STOPPING).exists():
            print(f"srun: task {rank} exited with {code}", file=sys.stderr)
        if options.get("kill-on-bad-exit", "0").lstrip("=") == "0":
            highest = max(highest, code)
        elif code and not highest:
            highest = code
            pass_on(signal.SIGTERM)
            killer = threading.Timer(KILL_AFTER_SECONDS, pass_on, [signal.SIGKILL])
            killer.daemon = True
            killer.start()
    return highest


class _Output:
    """What goes into the files of --output and --error also goes to the job's log."""

    def __init__(self, options: Mapping[str, str], tasks: list[Any], allocation: Allocation):
        self._has_label, self._lock = "label" in options, threading.Lock()
        self._files: dict[tuple[int, int], Path] = {}
        patterns = {1: options.get("output"), 2: options.get("error") or options.get("output")}
        for stream, pattern in patterns.items():
            for task in tasks if pattern and pattern not in ("all", "none") else ():
                variables = {**allocation.variables, **os.environ, **task["variables"]}
                self._files[task["rank"], stream] = ready_file(pattern or "", variables, allocation)

    def write(self, rank: int, stream: int, text: bytes) -> None:
        if self._has_label:
            text = re.sub(rb"(?m)^(?=.)", b"%d: " % rank, text)
        with self._lock:
            if path := self._files.get((rank, stream)):
                with path.open("ab") as file:
                    file.write(text)
            while text:
                text = text[os.write(stream, text) :]
