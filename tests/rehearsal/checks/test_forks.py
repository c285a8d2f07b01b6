"""A fork does what the same command does as a process of its own."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.rehearsal import forks

TELLS = """
import atexit, os, sys, tempfile, threading, time
atexit.register(print, "at exit")
print(sys.argv[1:], os.getcwd(), os.environ["WORD"], tempfile.gettempdir(), sys.stdin.read())
print(os.getsid(0) == os.getpid(), os.getpgid(0) == os.getpid(), "ROOM_FOR_VARIABLES" in os.environ)
threading.Thread(target=lambda: (time.sleep(0.05), print("a thread"))).start()
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    def start(script, *, as_fork=True, **options):
        monkeypatch.setattr(forks, "is_enabled", as_fork)
        env = {"LANG": "C.UTF-8", "TMPDIR": str(tmp_path), "WORD": "é b"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-P", "-c", script, "one", ""]
        options |= streams | {"cwd": tmp_path, "env": env, "text": True}
        return forks.popen(command, preload=("conda",), **options)

    return start


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("", {}),
        ("sys.exit(3)", {"start_new_session": True}),
        ("sys.exit('why')", {"process_group": 0}),
        ("1 / 0", {}),
        ("raise KeyboardInterrupt", {}),
        ("os.kill(os.getpid(), 15)", {}),
    ],
)
def test_it_sees_and_ends_the_same(start, ending, options):
    def outcome(as_fork):
        process = start(TELLS + ending, as_fork=as_fork, **options)
        assert isinstance(process, forks.Fork) == as_fork
        output, errors = process.communicate("typed")
        return output, errors.splitlines()[-1:], process.returncode

    assert outcome(as_fork=True) == outcome(as_fork=False)


def test_it_is_found_by_its_variables_and_can_be_killed(start):
    with start("input()") as process:
        assert psutil.Process(process.pid).environ()["WORD"] == "é b"
        assert psutil.Process(process.pid).ppid() != os.getpid()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
