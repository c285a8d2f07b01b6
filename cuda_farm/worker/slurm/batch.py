"""Starts the batch script, with its output also going to the files that it names."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import zlib
from pathlib import Path

from cuda_farm.worker.slurm.allocation import SCRIPT, Allocation, folder
from cuda_farm.worker.slurm.log_files import ready_file


def become_script(command: list[str], allocation: Allocation) -> int:
    output, error = (
        ready_file(pattern, os.environ, allocation) if pattern else None
        for pattern in (allocation.output, allocation.error or allocation.output)
    )
    if output:
        _copy_into(output, streams=(1, 2) if error == output else (1,))
    if error and error != output:
        _copy_into(error, streams=(2,))
    start = {"pid": os.getpid(), "output": os.fstat(1).st_ino, "variables": digests_of_variables()}
    (folder() / SCRIPT).write_text(json.dumps(start))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


def digests_of_variables() -> dict[str, int]:
    """To tell later which of them the script has changed. Some are secrets."""
    return {name: zlib.crc32(os.fsencode(value)) for name, value in os.environ.items()}


def _copy_into(path: Path, *, streams: tuple[int, ...]) -> None:
    """Not through bash's own `>(tee)`, which a script's `wait` would wait for."""
    source, sink = os.pipe()
    words = ["tee", "-a", str(path.absolute())]
    subprocess.Popen(words, stdin=source, stdout=streams[0], start_new_session=True)
    for stream in streams:
        os.dup2(sink, stream)
    os.close(source)
    os.close(sink)
