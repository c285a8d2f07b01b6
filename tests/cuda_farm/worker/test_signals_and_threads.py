"""The SIGTERM that asks for a save reaches its handler, whichever threads the program has."""

import os
import sys
import time

import pytest

from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.execution.stopping import stop_tree

SAVED = 7
# A signal that went to any thread would be missed in about one try of three.
TRIES = 25
PROGRAMS = {
    "waits in its main thread": f"""
for _ in range(8):
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
signal.signal(signal.SIGTERM, lambda *_: os._exit({SAVED}))
""",
    "takes signals in another thread": f"""
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
threading.Thread(target=lambda: (signal.sigwait([signal.SIGTERM]), os._exit({SAVED}))).start()
""",
}


def looks_for_a_save():
    time.sleep(0.01)  # as the real look takes, by when every thread has stopped
    return False


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_program_with_threads_gets_to_save(tmp_path, kind):
    code = f"import os, signal, threading, time{PROGRAMS[kind]}print(flush=True); time.sleep(600)"
    for _ in range(TRIES):
        tree = ProcessTree([sys.executable, "-S", "-c", code], env=os.environ, cwd=tmp_path)
        with tree.root.stdout as output:
            output.readline()
            stop_tree(
                tree,
                grace_seconds=10,
                is_saving=looks_for_a_save,
                is_between_saves=lambda _: True,
                root_first=False,
            )
        assert tree.root.returncode == SAVED
