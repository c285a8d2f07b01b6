"""What a launcher starts for each rank: it takes that rank's GPU and cores, then is the program."""

import json
import os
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
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, share["cpus"])
    os.environ.update(share["variables"], CUDA_FARM_RANK=rank)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]} can't be started: {error.strerror}.", file=sys.stderr)
        return NOT_FOUND
