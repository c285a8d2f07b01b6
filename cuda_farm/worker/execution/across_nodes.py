"""Starts one node's ranks of a program that runs on several machines. Nothing here uses SSH."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.worker.execution.gpus import Card
from cuda_farm.worker.execution.launch import Launch, RanksOnOneWorker
from cuda_farm.worker.execution.rank_entry import PLAN_VARIABLE
from cuda_farm.worker.hooks.protocol import NODES_VARIABLE

# With its `manual` launcher, MPICH's mpiexec only prints the command of each node's proxy.
PROXY, PROXY_LINE = "hydra_pmi_proxy", "HYDRA_LAUNCH:"
_ENTRY_VARIABLE = "CUDA_FARM_NODE_ENTRY"
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "FI_TCP_IFACE", "FI_SOCKETS_IFACE")


@dataclass(frozen=True, kw_only=True)
class NodePlace:
    node: int  # from 1
    nodes: int
    address: str  # by which the others reach this node
    interface: str  # that has that address
    leader_address: str
    port: int  # on the leader, for torchrun
    proxy_arguments: Sequence[str] = ()
    # For a batch script: every node, the port on which it takes steps, and the key to those.
    addresses: Sequence[str] = ()
    step_ports: Sequence[int] = ()
    step_key: str = ""

    @property
    def network_variables(self) -> dict[str, str]:
        """Left alone, these libraries go by the host's name, which is often a loopback address."""
        # Without the `=`, NCCL would take eth1 for eth10 too.
        exact = {"NCCL_SOCKET_IFNAME": f"={self.interface}"}
        return dict.fromkeys(_INTERFACE_VARIABLES, self.interface) | exact


@dataclass(frozen=True)
class RanksOnSeveralWorkers:
    here: Launch
    place: NodePlace

    def launch(
        self, program: list[str], *, cards: Sequence[Card], cpus: Sequence[Sequence[int]]
    ) -> tuple[list[str], dict[str, str]]:
        here, place = self.here, self.place
        assert isinstance(here, RanksOnOneWorker)
        command, variables = here.launch(program, cards=cards, cpus=cpus)
        entry, plan = command[len(here.prefix) :], json.loads(variables[PLAN_VARIABLE])
        for rank, share in enumerate(plan["ranks"], (place.node - 1) * here.ranks):
            share["label"] = f"[rank{rank}]: "
            share["variables"]["MPIR_CVAR_CH3_INTERFACE_HOSTNAME"] = place.address
        variables |= {PLAN_VARIABLE: json.dumps(plan), NODES_VARIABLE: str(place.nodes)}
        if here.name == "torchrun":
            options = [f"--nnodes={place.nodes}", f"--node_rank={place.node - 1}"]
            options += [f"--master_addr={place.leader_address}", f"--master_port={place.port}"]
            options += [f"--nproc_per_node={here.ranks}", "--max_restarts=0", "--no_python", "--"]
            return [here.python, "-m", "torch.distributed.run", *options, *entry], variables
        # mpiexec names one command and folder for all, so each node's own are in its variables.
        variables[_ENTRY_VARIABLE] = shlex.join(entry)
        if place.node > 1:
            return proxy_command(here, place), variables
        hosts = ",".join(f"127.0.0.{node}" for node in range(1, place.nodes + 1))  # only names
        options = ["-launcher", "manual", "-hosts", hosts, "-localhost", place.address]
        options += ["-ppn", str(here.ranks), "-n", str(here.ranks * place.nodes)]
        start = f'cd "${_ENTRY_VARIABLE}_FOLDER" && eval "exec ${_ENTRY_VARIABLE}"'
        return [
            here.prefix[0],
            *options,
            "-genvnone",
            "-wdir",
            "/",
            "/bin/sh",
            "-c",
            start,
        ], variables


def folder_variable(cwd: Path) -> dict[str, str]:
    return {f"{_ENTRY_VARIABLE}_FOLDER": str(cwd)}


def proxy_command(launcher: RanksOnOneWorker, place: NodePlace) -> list[str]:
    """The proxy connects to mpiexec, and listens for no command from anyone else."""
    arguments = list(place.proxy_arguments)
    where = arguments.index("--control-port") + 1
    arguments[where] = f"{place.leader_address}:{arguments[where].rpartition(':')[2]}"
    return [str(_proxy_of(launcher)), *arguments]


def check_launcher(launcher: RanksOnOneWorker) -> None:
    if launcher.name == "mpi" and (launcher.is_in_container or not _proxy_of(launcher).exists()):
        raise FarmError(
            "MPI across Nodes needs MPICH, and no Image. Add mpich to the job's packages in place "
            "of Open MPI, or set Launcher to torchrun."
        )


def _proxy_of(launcher: RanksOnOneWorker) -> Path:
    return Path(launcher.prefix[0]).resolve().with_name(PROXY)
