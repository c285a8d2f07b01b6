"""The process that runs one local job.

As a process of its own, the job needs none of its caller's threads or signal handlers, and can be
followed and cancelled from any other process.
"""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from openjd import model as openjd

from cuda_farm.core.layout import RUN_VARIABLE
from cuda_farm.jobs.history.local_jobs import JobFolder, is_alive
from cuda_farm.jobs.local.event_file import EventWriter
from cuda_farm.project.locations import PACKAGE
from cuda_farm.spec.secret_placeholders import TYPED_SECRETS_VARIABLE

_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from cuda_farm.core.start_up import collect_garbage_rarely; collect_garbage_rarely(); "
    "from cuda_farm.jobs.local.runner import main; main(sys.argv[2])"
)


@dataclass(frozen=True, kw_only=True)
class Orders:
    expanded: openjd.JobWithSymbolTables
    parameters: openjd.JobParameterValues
    extensions: list[str]
    owner: tuple[int, float] | None  # the pid and start of a process that it mustn't outlive


class Runner:
    """It does nothing until it has its orders, and exits if its caller dies before that."""

    def __init__(self, folder: JobFolder, secrets: Mapping[str, str]) -> None:
        with folder.runner_log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(PACKAGE.parent), str(folder.path)],
                env=os.environ | {TYPED_SECRETS_VARIABLE: json.dumps(secrets)},  # never in a file
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that a terminal's Ctrl-C reaches only the caller
            )
        self.pid = self._process.pid
        threading.Thread(target=self._process.wait, daemon=True).start()

    def send(self, orders: Orders | None) -> None:
        assert self._process.stdin
        with self._process.stdin as pipe:
            pipe.write(pickle.dumps(orders) if orders else b"")


class _StopRequests:
    def __init__(self, folder: JobFolder, owner: tuple[int, float] | None) -> None:
        self._folder, self._owner = folder, owner
        self._signals = self._taken = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._receive)

    def take(self) -> bool:
        is_orphan = self._owner is not None and not is_alive(*self._owner)
        is_cancelled = bool(self._signals) or is_orphan or self._folder.cancel_request.exists()
        is_new = self._taken < is_cancelled + self._folder.kill_request.exists()
        self._taken += is_new
        return is_new

    def _receive(self, number: int, frame: object) -> None:
        self._signals += 1


def main(path: str) -> None:
    from cuda_farm.jobs.local.session import LocalSession  # which the caller needn't import

    folder = JobFolder(Path(path))
    os.environ[RUN_VARIABLE] = folder.id
    try:
        if content := sys.stdin.buffer.read():
            orders: Orders = pickle.loads(content)
            session = LocalSession(
                orders.expanded,
                orders.parameters,
                extensions=orders.extensions,
                emit=EventWriter(folder.events),
                is_asked_to_stop=_StopRequests(folder, orders.owner).take,
            )
            folder.write_ending(session.run())
    finally:
        shutil.rmtree(folder.inputs, ignore_errors=True)
