"""The entry point of each command, whose name is the first argument."""

from __future__ import annotations

import os
import sys

from cuda_farm.worker.slurm.allocation import Allocation, note_failure

# Without these, the work that the script meant wouldn't be done.
REFUSED = ("sbatch", "salloc", "scancel", "sbcast")
# These only report on a cluster, or set one up.
SKIPPED = ("squeue", "sacct", "sstat", "sinfo", "seff", "module", "ml", "spack")
PROVIDED = ("srun", "scontrol", *REFUSED)


def main(name: str, *arguments: str) -> int:
    allocation, words = Allocation.read(), list(arguments)
    if name in ("script", "node"):  # only here is the PATH of an image known
        os.environ["PATH"] = os.pathsep.join([allocation.commands, *os.get_exec_path()])
    try:
        if name == "srun":
            from cuda_farm.worker.slurm.srun import srun

            return srun(words, allocation)
        if name == "scontrol":
            from cuda_farm.worker.slurm.scontrol import scontrol

            return scontrol(words, allocation)
        if name == "script":
            from cuda_farm.worker.slurm.batch import become_script

            return become_script(words, allocation)
        if name == "node":
            from cuda_farm.worker.slurm.other_nodes import take_steps

            return take_steps(allocation)
        if name == "mpi-task":
            from cuda_farm.worker.slurm.mpi import become_task

            return become_task()
        note_failure(1, f"`{name}`")
        raise ValueError("It isn't available here, as there is no cluster.")
    except (ValueError, OSError) as error:
        print(f"{name}: error: {error}", file=sys.stderr)
        return 1
