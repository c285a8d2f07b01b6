"""The rehearsal's child processes, and their environments."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.rehearsal import forks

HERE = Path(__file__).parent
REGION = "us-west-2"
ACCOUNT = "000000000000"
# A variable that tells which test started a process, even after its parent has gone.
TEST_MARKER = "STARTED_BY_TEST"

# Nothing here may look for credentials, send telemetry, check for updates or ask a CDN.
QUIET = {
    "AWS_DISABLE_HOST_PREFIX_INJECTION": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CDK_DISABLE_CLI_TELEMETRY": "true",
    "CDK_DISABLE_VERSION_CHECK": "true",
    "CUDA_FARM_NODE_MODULES": Path(sys.prefix, "node", "node_modules").as_uri(),
    "DEADLINE_CLOUD_TELEMETRY_OPT_OUT": "true",
    "LANG": "C.UTF-8",
}


def server_python(name):
    python = Path(sys.prefix, "rehearsal", name, "bin", "python")
    if not python.exists():
        raise RuntimeError(f"{python} is missing. Run `make setup`.")
    return python


def write_command(path, *words):
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o755)


def start(command, *, env, log, preload=None, **options):
    """Starts a server. It exits when its stdin closes, so it can't outlive a killed test run."""
    with log.open("ab") as output:
        return forks.popen(
            command,
            preload=preload,
            env={name: str(value) for name, value in env.items()},
            cwd=log.parent,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )


def kill_marked(name, value):
    """Kills the processes that inherited this variable, orphans included."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(name) == str(value):
                process.kill()


def stop(process, *, marker):
    process.kill()
    process.wait()
    process.stdin.close()
    kill_marked(*marker)


def wait_for(condition, *, what, seconds=90, pause=0.1):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(pause)
    return value
