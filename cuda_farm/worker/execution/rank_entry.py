"""What a launcher starts for each rank: it takes that rank's GPU and cores, then is the program.

In a container it runs on the image's Python, so it keeps to the standard library of Python 3.7.
"""

import json
import os
import re
import signal
import sys

# Open MPI, MPICH and torchrun.
_LOCAL_RANK_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "LOCAL_RANK")
PLAN_VARIABLE = "CUDA_FARM_RANK_PLAN"
NOT_FOUND = 127


def become_rank() -> int:
    rank = next(os.environ[name] for name in _LOCAL_RANK_VARIABLES if name in os.environ)
    plan = json.loads(os.environ.pop(PLAN_VARIABLE))
    command, share = plan["program"], plan["ranks"][int(rank)]
    if "label" in share:
        _label_output(share["label"].encode())
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, share["cpus"])
    os.environ.update(share["variables"], CUDA_FARM_RANK=rank, CUDA_FARM_MAIN=str(os.getpid()))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]} can't be started: {error.strerror}.", file=sys.stderr)
        return NOT_FOUND


def _label_output(label: bytes) -> None:
    """Through a process that is no child of the program, and that ends when its output does."""
    source, sink = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.close(sink)
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if not os.fork():
                _copy_with_label(source, label)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    for stream in (1, 2):
        os.dup2(sink, stream)
    os.close(source)
    os.close(sink)


def _copy_with_label(source: int, label: bytes) -> None:
    """Whole lines or drawings of a progress bar only, or those of two ranks would mix."""
    rest = b""
    while True:
        chunk = os.read(source, 2**16)
        text = rest + chunk
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if not chunk or len(text) - end > 2**16:
            text, end = text + b"\n" * bool(text), len(text) + 1
        # PyTorch labels its tracebacks itself.
        sys.stdout.buffer.write(
            re.sub(rb"(?<![^\r\n])(?=[^\r\n])(?!\[rank\d+\]:)", label, text[:end])
        )
        sys.stdout.buffer.flush()
        rest = text[end:]
        if not chunk:
            return
