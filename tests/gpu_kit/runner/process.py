"""Runs a command for a limited time, and leaves none of its descendants holding the GPU."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

KILL_SECONDS = 5


def run_limited(command, *, seconds, cwd, env, log):
    """Returns the exit code, or None if the time ran out."""
    marker = f"GPU_KIT_{uuid.uuid4().hex}"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env | {marker: "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.kill()
        # One that is stuck in the driver may never end, so neither wait is for ever.
        with suppress(subprocess.TimeoutExpired):
            process.wait(KILL_SECONDS)
        deadline = time.monotonic() + KILL_SECONDS
        while _kill_marked(marker) and time.monotonic() < deadline:
            time.sleep(0.02)


def _kill_marked(marker):
    """Trials and compilers leave their parent's process group, but keep its variables."""
    found = False
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if marker.encode() in (folder / "environ").read_bytes():
                os.kill(int(folder.name), signal.SIGKILL)
                found = True
    return found
