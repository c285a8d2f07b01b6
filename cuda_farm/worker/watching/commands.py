"""Runs a command that the user has sent, beside a trial."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from cuda_farm.core.console import duration, size_text
from cuda_farm.core.live_records import TIMED_OUT, Reply
from cuda_farm.core.secrets.secret_values import hidden, looks_like_secret, masked
from cuda_farm.report.origin import may_be_private
from cuda_farm.worker.environments.job_secrets import MIN_HIDDEN_CHARACTERS
from cuda_farm.worker.execution.processes import ProcessTree, Root
from cuda_farm.worker.execution.rank_entry import NOT_FOUND
from cuda_farm.worker.execution.stopping import kill_tree

MAX_OUTPUT_BYTES = 2**20
# What a command prints lies on the trial's disk until it ends.
MAX_SPOOLED_BYTES = 2**28
POLL_SECONDS = 0.05


def run_command(
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    *,
    seconds: float,
    secrets: Sequence[str],
    scratch: Path,
    must_end: Callable[[], bool],
) -> Reply:
    """Whatever it leaves running ends with it."""
    # A local run also has the variables of the shell that it was started from.
    in_variables = (
        value
        for name, value in env.items()
        if looks_like_secret(name, value) or may_be_private(name, value)
        if len(value) >= MIN_HIDDEN_CHARACTERS and not Path(value).is_absolute()
    )
    secrets = sorted({*secrets, *in_variables}, key=len, reverse=True)
    with tempfile.TemporaryFile(dir=scratch) as out, tempfile.TemporaryFile(dir=scratch) as err:

        def spawn(command: Sequence[str], env: Mapping[str, str], cwd: Path) -> Root:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            return subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **streams)  # type: ignore[call-overload,no-any-return]

        try:
            tree = ProcessTree(command, env=env, cwd=cwd, spawn=spawn)
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", None) or error
            return Reply(exit_status=NOT_FOUND, notes=[hidden(f"{command[0]}: {why}", secrets)])
        until, notes, status = time.monotonic() + seconds, list[str](), 128 + signal.SIGKILL
        while not (notes or tree.exited.wait(POLL_SECONDS)):
            if time.monotonic() > until:
                status = TIMED_OUT
                notes = [f"It was ended after {duration(seconds)}. --timeout gives it longer."]
            elif must_end():
                notes = ["It was ended, as its trial has."]
            elif _size(out) + _size(err) > MAX_SPOOLED_BYTES:
                notes = [f"It was ended, having printed {size_text(MAX_SPOOLED_BYTES)}."]
        kill_tree(tree)
        if not notes and (code := tree.root.returncode) is not None:
            status = code if code >= 0 else 128 - code
        if max(_size(out), _size(err)) > MAX_OUTPUT_BYTES:
            notes.append(f"Only the last {size_text(MAX_OUTPUT_BYTES)} of its output is shown.")
        stdout, stderr = _end_of(out, secrets), _end_of(err, secrets)
        if "\N{REPLACEMENT CHARACTER}" in stdout:
            notes.append("Its output isn't all text, and arrives altered. `get` fetches files.")
        return Reply(exit_status=status, stdout=stdout, stderr=stderr, notes=notes)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _end_of(file: IO[bytes], secrets: Sequence[str]) -> str:
    start = file.seek(max(0, _size(file) - MAX_OUTPUT_BYTES))
    text = masked(hidden(file.read().decode(errors="replace"), secrets))
    # The cut may have fallen inside a secret.
    return text[max(map(len, secrets), default=0) :] if start else text
