"""Settings that spare the CPU in every program that a test starts, and change no result."""

import os
import sysconfig
from contextlib import suppress
from pathlib import Path

VARIABLES = {
    # On a busy machine, idle threads that spin make PyTorch several times slower.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    "REHEARSAL_RARE_GC": "1",
}
# Looking for garbage takes a third of the time of importing PyTorch and exiting.
_AT_START = (
    "import atexit, gc, os; 'REHEARSAL_RARE_GC' in os.environ "
    "and (gc.set_threshold(50_000), atexit.register(gc.freeze))\n"
)


def turn_on():
    """Python runs a .pth file as it starts. Without our variable, this one does nothing."""
    os.environ.update(VARIABLES)
    file = Path(sysconfig.get_path("purelib"), "cuda_farm_rehearsal.pth")
    with suppress(OSError):  # the environment may be read-only
        if not (file.exists() and file.read_text() == _AT_START):
            file.write_text(_AT_START)


def inherited():
    """For a program that gets variables of its own. Outside the tests there are none."""
    return VARIABLES if "REHEARSAL_RARE_GC" in os.environ else {}
