"""What one `srun` asks for, within the job's allocation."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Callable, Mapping, Sequence, TypeVar

from cuda_farm.core.slurm_options import (
    REFUSED_BY_SRUN,
    count_in,
    gpus_among_resources,
    gpus_in,
    least_nodes_in,
)
from cuda_farm.worker.slurm.allocation import Allocation, compressed, hosts_in, spread

Value = TypeVar("Value")

# srun takes these options from the script's variables, unless it is given them.
_INHERITED = {
    "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_GPU_BIND": "gpu-bind",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_OVERLAP": "overlap",
    "SLURM_STEP_ID": "overlap",  # an srun inside a step would wait for that step
}


@dataclass(frozen=True)
class Share:
    """Of one node. With no `gpus`, its tasks see all of the node's, and hold none."""

    tasks: int
    cpus: int
    gpus: int


class Step:
    """Each ValueError says what to mend."""

    def __init__(self, given: Mapping[str, str], allocation: Allocation) -> None:
        inherited = {o: os.environ[name] for name, o in _INHERITED.items() if name in os.environ}
        self.options, self._given, self._allocation = {**inherited, **given}, given, allocation
        for name in given.keys() & set(REFUSED_BY_SRUN):
            raise ValueError(f"--{name} isn't available here. Start each command by itself.")
        self.named = self._nodes_in("nodelist")
        first, excluded = self._value("relative", _index_in, 0), self._nodes_in("exclude")
        others = [n for n in range(first, len(allocation.hosts)) if n not in self.named + excluded]
        self.candidates = self.named + others
        self.gpus_per_task = self._value("gpus-per-task", lambda text: gpus_in(text)[0], 0)
        counts = self._task_counts()
        self.shares = [self._share(count, nodes=len(counts)) for count in counts]

    def gpus_of_task(self, held: Sequence[int], place: int) -> list[int] | None:
        """Among the node's, of which the step holds `held`. None for all of them."""
        each = 0 if self.options.get("gpu-bind", "").endswith("none") else self.gpus_per_task
        if not (held and each):
            return list(held) or None
        return sorted({held[(place * each + n) % len(held)] for n in range(each)})

    def variables(self, step_id: int, nodes: Sequence[int]) -> dict[str, str]:
        """Those that all of its tasks share."""
        counts, hosts = [share.tasks for share in self.shares], self._allocation.hosts
        found = {
            **dict.fromkeys(("STEP_ID", "STEPID"), step_id),
            **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), sum(counts)),
            **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(nodes)),
            **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), compressed(counts)),
            **dict.fromkeys(("LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"), hosts[0]),
            "STEP_NODELIST": ",".join(hosts[node] for node in nodes),
        }
        for name in self._given.keys() & {"cpus-per-task", "ntasks-per-node", "job-name"}:
            found[name.upper().replace("-", "_")] = self._given[name]
        exported = (word.partition("=") for word in self._given.get("export", "").split(","))
        return {
            **{f"SLURM_{name}": str(value) for name, value in found.items()},
            **{name: value for name, has_value, value in exported if has_value},
        }

    def _task_counts(self) -> list[int]:
        given, allocation = self._given, self._allocation
        nodes = self._value("nodes", least_nodes_in, len(self.named) or len(self.candidates))
        if not 0 < nodes <= len(self.candidates):
            raise ValueError(f"It asks for more nodes than the job's {len(allocation.hosts)}.")
        per_node = self._value("ntasks-per-node", count_in, 0)
        tasks = self._value("ntasks", count_in, 0)
        if per_node and "ntasks" not in given:
            tasks = nodes * per_node
        elif not tasks:
            tasks = nodes * math.ceil(allocation.tasks / len(allocation.hosts))
        nodes = min(nodes, tasks)
        if math.ceil(tasks / nodes) > allocation.cpus_per_node and "overcommit" not in given:
            raise ValueError(
                f"It asks for {tasks} tasks, and the job has {allocation.cpus_per_node} CPUs on a "
                "node. Raise #SBATCH --ntasks, or add --overcommit."
            )
        return spread(tasks, nodes)

    def _share(self, tasks: int, *, nodes: int) -> Share:
        allocation = self._allocation
        gpus = (
            math.ceil(self._value("gpus", lambda text: gpus_in(text)[0], 0) / nodes)
            or self._value("gpus-per-node", lambda text: gpus_in(text)[0], 0)
            or self._value("gres", lambda text: gpus_among_resources(text)[0] or 0, 0)
            or self.gpus_per_task * tasks
        )
        cpus = tasks * self._value("cpus-per-task", count_in, allocation.cpus_per_task)
        return Share(
            tasks, min(cpus, allocation.cpus_per_node), min(gpus, allocation.gpus_per_node)
        )

    def _nodes_in(self, option: str) -> list[int]:
        names, hosts = hosts_in(self._given.get(option, "")), self._allocation.hosts
        if option == "nodelist" and len(hosts) == 1:  # by whichever name the script knows it
            return [0] if names else []
        for name in (name for name in names if name not in hosts and option == "nodelist"):
            raise ValueError(f"{name} isn't among the job's nodes: {', '.join(hosts)}.")
        return [hosts.index(name) for name in dict.fromkeys(names) if name in hosts]

    def _value(self, name: str, parse: Callable[[str], Value], default: Value) -> Value:
        try:
            return parse(self.options[name]) if name in self.options else default
        except ValueError as error:
            raise ValueError(f"--{name}={self.options[name]}: {error}") from None


def _index_in(text: str) -> int:
    return count_in(text, least=0)
