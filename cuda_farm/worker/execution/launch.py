"""The ways to start a program: as one process, or as ranks under MPI or torchrun."""

import json
import pkgutil
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cuda_farm.core.errors import FarmError
from cuda_farm.worker.execution.gpus import Card, showing_only
from cuda_farm.worker.execution.inspection import PythonInfo
from cuda_farm.worker.execution.rank_entry import PLAN_VARIABLE
from cuda_farm.worker.execution.tuning import egl_device
from cuda_farm.worker.verbs import own_command

# `python -m mpi4py`, with a pause after a traceback. MPICH drops unsent output when a rank aborts.
_UNDER_MPI4PY = (
    "import os, runpy, sys, time; "
    "sys.path[0] = sys.path[0] or os.getcwd(); "
    "sys.excepthook = lambda *error, show=sys.excepthook: (show(*error), time.sleep(1)); "
    "runpy.run_module('mpi4py', run_name='__main__', alter_sys=True)"
)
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


class Launch(Protocol):
    def launch(
        self, program: list[str], *, cards: Sequence[Card], cpus: Sequence[Sequence[int]]
    ) -> tuple[list[str], dict[str, str]]:
        """The command, and the variables that it needs. `cpus` has each rank's share."""


class OneProcess:
    def launch(
        self, program: list[str], *, cards: Sequence[Card], cpus: Sequence[Sequence[int]]
    ) -> tuple[list[str], dict[str, str]]:
        return program, {}


@dataclass(frozen=True, kw_only=True)
class RanksOnOneWorker:
    name: str
    ranks: int
    prefix: list[str]
    python: str
    has_mpi4py: bool
    is_in_container: bool = False

    def launch(
        self, program: list[str], *, cards: Sequence[Card], cpus: Sequence[Sequence[int]]
    ) -> tuple[list[str], dict[str, str]]:
        plan: list[dict[str, object]] = [{"cpus": list(share), "variables": {}} for share in cpus]
        for rank, card in zip(plan, cards, strict=False):
            # torchrun's programs pick cuda:LOCAL_RANK, so they must see every rank's card.
            own_card = showing_only([card]) if self.name == "mpi" else {}
            rank["variables"] = own_card | egl_device(card)
        if self.name == "mpi" and self.has_mpi4py and program[0] == self.python:
            # Without this, a rank that raises waits for the others for ever.
            flags = _leading_flags(program[1:])
            program = [self.python, *flags, "-c", _UNDER_MPI4PY, *program[1 + len(flags) :]]
        # Not as arguments, where mpiexec would take a `:` for its own and torchrun a `${...}`.
        variables = {PLAN_VARIABLE: json.dumps({"program": program, "ranks": plan})}
        return [*self.prefix, *self._rank_entry()], variables

    def _rank_entry(self) -> list[str]:
        if not self.is_in_container:
            return own_command("rank")
        source = pkgutil.get_data("cuda_farm.worker.execution", "rank_entry.py") or b""
        return [self.python, "-I", "-c", f"{source.decode()}\nsys.exit(become_rank())"]


def choose_launcher(
    name: str,
    ranks: int,
    info: PythonInfo,
    *,
    sources: Sequence[Path],
    is_in_container: bool = False,
) -> RanksOnOneWorker:
    """`auto` is torchrun, unless one of `sources` imports mpi4py or there is no PyTorch."""
    python, installed = info.python, info.modules
    if name == "auto" and ("torch" not in installed or any(map(_imports_mpi4py, sources))):
        name = "mpi"
    if name == "mpi":
        if not (mpiexec := info.commands.get("mpiexec")):
            raise FarmError(
                f"--ranks {ranks} needs mpiexec, and there is none. Add mpich and mpi4py to "
                "the job's packages, or pass -p Launcher=torchrun."
            )
        prefix = [mpiexec, "-n", str(ranks)]
    elif "torch" in installed:
        name = "torchrun"
        prefix = [python, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}"]
        prefix += ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
        prefix += ["--max_restarts=0", "--no_python", "--"]
    else:
        raise FarmError("Launcher = torchrun needs PyTorch. Add it to the job's packages.")
    return RanksOnOneWorker(
        name=name,
        ranks=ranks,
        prefix=prefix,
        python=python,
        has_mpi4py="mpi4py" in installed,
        is_in_container=is_in_container,
    )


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


def _imports_mpi4py(script: Path) -> bool:
    with script.open("rb") as file:
        return bool(re.search(rb"(from|import) +mpi4py", file.read(_MAX_SCRIPT_BYTES)))
