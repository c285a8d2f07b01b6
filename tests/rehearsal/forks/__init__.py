"""Starts a program as a fork of a process that has its libraries loaded.

Most of a short program's time goes into imports. Where a fork would differ, it starts for real.
"""

import atexit
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.rehearsal.forks.process import OPTIONS, Fork
from tests.rehearsal.forks.server import ROOM, ROOM_BYTES

REPOSITORY = Path(__file__).parents[3]
_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from tests.rehearsal.forks.server import main; main(*sys.argv[2:])"
)
# Python or the loader reads these as a process starts, so each set of them needs its own server.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")
_servers, _lock = {}, threading.Lock()
is_enabled = False  # The tests turn this on. The demo and the benchmarks never do.


def popen(command, *, preload, **options):
    """`command` is a Python, perhaps -P, and its arguments.

    `preload` is the name of a function in preloads.py, and that function's arguments.
    """
    env = options["env"]
    if not (is_enabled and preload) or "PYTHONPATH" in env or options.keys() - OPTIONS:
        return subprocess.Popen(command, **options)
    python, *arguments = command
    settings = tuple(sorted(item for item in env.items() if item[0].startswith(_READ_AT_START)))
    address = _address_of(python, preload, settings)
    return Fork(address, arguments[arguments[0] == "-P" :], **options)


def python_command(python, *, preload):
    """The words that start a script with that Python, for another program to use."""
    return stub_command(_address_of(python, preload, ())) if is_enabled else [python, "-P"]


def stub_command(address):
    return [sys.executable, "-I", "-S", Path(__file__).with_name("stub.py"), address]


def _address_of(*key):
    with _lock:
        if key not in _servers or _servers[key].process.poll() is not None:
            _servers[key] = _Server(*key)
        return _servers[key].address


class _Server:
    def __init__(self, python, preload, settings):
        home = tempfile.TemporaryDirectory(prefix="cuda-farm-forks-", dir="/tmp")
        self.address = f"{home.name}/socket"
        env = {ROOM: " " * ROOM_BYTES, "HOME": home.name, "PATH": os.defpath}
        with socket.create_server(self.address, family=socket.AF_UNIX) as listener:
            self.process = subprocess.Popen(
                [python, "-P", "-c", _START, REPOSITORY, str(listener.fileno()), *preload],
                env=env | dict(settings),
                cwd=home.name,
                stdin=subprocess.PIPE,
                stdout=sys.__stderr__,
                pass_fds=[listener.fileno()],
            )
        atexit.register(home.cleanup)
        atexit.register(self.process.communicate)
