"""Starts a program as several ranks, under MPI or torchrun."""

import json
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.host.gpus import Card
from cuda_farm.worker.host.tuning import egl_device
from cuda_farm.worker.running.rank_entry import PLAN_VARIABLE
from cuda_farm.worker.verbs import own_command

_MAX_SCRIPT_BYTES = 2**20
# Open MPI refuses root and more ranks than physical cores, and binds ranks its own way.
MPI_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


@dataclass(frozen=True, kw_only=True)
class Launcher:
    name: str
    ranks: int
    prefix: list[str]
    python: str
    has_mpi4py: bool

    def launch(
        self, program: list[str], *, cards: Sequence[Card], cpus: Sequence[Sequence[int]]
    ) -> tuple[list[str], dict[str, str]]:
        """The command, and the variables that it needs."""
        plan: list[dict[str, object]] = [{"cpus": list(share), "variables": {}} for share in cpus]
        for rank, card in zip(plan, cards, strict=False):
            # torchrun's programs pick cuda:LOCAL_RANK, so they must see every rank's card.
            own_card = {"CUDA_VISIBLE_DEVICES": card.uuid} if self.name == "mpi" else {}
            rank["variables"] = own_card | egl_device(card)
        if self.name == "mpi" and self.has_mpi4py and program[0] == self.python:
            # Without this, a rank that raises waits for the others for ever.
            flags = _leading_flags(program[1:])
            program = [self.python, *flags, "-m", "mpi4py", *program[1 + len(flags) :]]
        # Not as arguments, where mpiexec would take a `:` for its own and torchrun a `${...}`.
        variables = {PLAN_VARIABLE: json.dumps({"program": program, "ranks": plan})}
        return [*self.prefix, *own_command("rank")], variables


def find_launcher(
    name: str, ranks: int, *, python: str, env: Mapping[str, str], sources: Sequence[Path]
) -> Launcher:
    """`auto` is torchrun, unless one of `sources` imports mpi4py or there is no PyTorch."""
    installed = _installed(python, env, "torch", "mpi4py")
    if name == "auto" and ("torch" not in installed or any(map(_imports_mpi4py, sources))):
        name = "mpi"
    if name == "mpi":
        if not (mpiexec := shutil.which("mpiexec", path=env["PATH"])):
            raise FarmError(
                f"Ranks = {ranks} needs mpiexec, and there is none. Add mpich and mpi4py to "
                "CondaPackages or Requirements, or set Launcher to torchrun."
            )
        prefix = [mpiexec, "-n", str(ranks)]
    elif "torch" in installed:
        name = "torchrun"
        prefix = [python, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}"]
        prefix += ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
        prefix += ["--max_restarts=0", "--no_python", "--"]
    else:
        raise FarmError(
            "Launcher = torchrun needs PyTorch. Add pytorch to CondaPackages, or torch to "
            "Requirements."
        )
    has_mpi4py = "mpi4py" in installed
    return Launcher(name=name, ranks=ranks, prefix=prefix, python=python, has_mpi4py=has_mpi4py)


def share_cpus(cpus: Sequence[int], *, parts: int, part: int) -> list[int]:
    part %= parts
    start, end = (len(cpus) * edge // parts for edge in (part, part + 1))
    return list(cpus[start : max(end, start + 1)])


def _leading_flags(arguments: list[str]) -> list[str]:
    """The interpreter's own, which must stay ahead of `-m`."""
    count = 0
    while count < len(arguments) and re.match("-[^mc]", arguments[count]):
        count += 2 if arguments[count] in ("-W", "-X") else 1
    return arguments[:count]


def _installed(python: str, env: Mapping[str, str], *modules: str) -> list[str]:
    script = "import sys, importlib.util as u; print(*filter(u.find_spec, sys.argv[1:]))"
    command = [python, "-c", script, *modules]
    return subprocess.run(command, env=env, capture_output=True, text=True).stdout.split()


def _imports_mpi4py(script: Path) -> bool:
    with script.open("rb") as file:
        return bool(re.search(rb"(from|import) +mpi4py", file.read(_MAX_SCRIPT_BYTES)))
