"""Works out the nodes, tasks, cores, RAM and GPUs that a script's directives add up to."""

import math
from dataclasses import dataclass

from cuda_farm.core.slurm_options import count_in, gpus_among_resources, gpus_in, least_nodes_in
from cuda_farm.jobs.planning.slurm.script import Script
from cuda_farm.jobs.planning.slurm.values import mib_in
from cuda_farm.spec.run_spec import MAX_NODES, RunSpec

MAX_TASKS_PER_NODE, MAX_CORES, MAX_GPUS, MAX_RAM_GIB = 512, 1024, 64, 32 * 1024
TASK_OPTIONS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu")
CORE_OPTIONS = ("cpus-per-task", "cpus-per-gpu", "mincpus")
RAM_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Cores, RAM and GPUs are of one node."""

    nodes: int
    tasks: int
    cpus_per_task: int
    cores: int  # 0 if nothing says
    ram_mib: int  # likewise
    gpus: int | None
    site_names: list[str]  # the types of GPU, and the site's own resources


def resources_of(script: Script, spec: RunSpec) -> Resources:
    """What `spec` states wins."""
    asked_tasks = script.value("ntasks", count_in, 0)
    per_node = script.value("ntasks-per-node", count_in, 0)
    nodes = math.ceil(asked_tasks / per_node) if asked_tasks and per_node else 1
    nodes = script.value("nodes", least_nodes_in, nodes)
    _limit(script, ("nodes",), ("ntasks",), nodes, MAX_NODES, "nodes")
    if per_node and asked_tasks > nodes * per_node and (line := script.last("ntasks")):
        raise line.error(f"--nodes and --ntasks-per-node leave room for {nodes * per_node}.")
    nodes = spec.nodes if "nodes" in spec.stated else min(nodes, asked_tasks or nodes)

    of_job, of_node, of_task, site_names = _gpus_asked(script)
    gpus = of_node if of_job is None else math.ceil(of_job / nodes)
    tasks = min(asked_tasks or nodes * per_node, nodes * per_node) if per_node else asked_tasks
    if not tasks and gpus:
        per_gpu = script.value("ntasks-per-gpu", count_in, 0)
        tasks = nodes * (gpus // of_task if of_task else gpus * per_gpu)
    tasks = max(tasks, nodes)
    most_tasks = math.ceil(tasks / nodes)
    _limit(script, TASK_OPTIONS, GPU_OPTIONS, most_tasks, MAX_TASKS_PER_NODE, "tasks on a node")
    if of_task:
        gpus = max(gpus or 0, of_task * most_tasks)
    elif gpus is None and (per_gpu := script.value("ntasks-per-gpu", count_in, 0)):
        gpus = math.ceil(most_tasks / per_gpu)
    _limit(script, GPU_OPTIONS, TASK_OPTIONS, gpus or 0, MAX_GPUS, "GPUs on a node")
    if spec.gpus is not None:  # which is of a worker, and an array's elements share one
        gpus = min(gpus or 1, spec.gpus) if script.last("array") else spec.gpus

    cpus_per_task = script.value("cpus-per-task", count_in, 1)
    cores = max(
        cpus_per_task * most_tasks if script.last("cpus-per-task") or most_tasks > 1 else 0,
        script.value("cpus-per-gpu", count_in, 0) * (gpus or 0),
        script.value("mincpus", count_in, 0),
    )
    _limit(script, CORE_OPTIONS, TASK_OPTIONS, cores, MAX_CORES, "CPUs on a node")
    if "cores_per_trial" in spec.stated:
        cores = math.ceil(spec.cores_per_trial)
        cpus_per_task = max(1, cores // most_tasks)

    ram_mib = _ram_mib(script, cores=max(1, cores), gpus=gpus or 0)
    _limit(script, RAM_OPTIONS, (), math.ceil(ram_mib / 1024), MAX_RAM_GIB, "GiB on a node")
    if "ram_per_trial_gib" in spec.stated:
        ram_mib = math.ceil(1024 * spec.ram_per_trial_gib)
    return Resources(
        nodes=nodes,
        tasks=tasks,
        cpus_per_task=cpus_per_task,
        cores=cores,
        ram_mib=ram_mib,
        gpus=gpus,
        site_names=site_names,
    )


def _gpus_asked(script: Script) -> tuple[int | None, int | None, int | None, list[str]]:
    """For the job, a node and a task. Also their types, and the site's other resources."""
    counts: dict[str, int | None] = {}
    names = []
    for option in GPU_OPTIONS:
        parse = gpus_among_resources if option == "gres" else gpus_in
        if line := script.last(option):
            counts[option], found = line.read(parse)
            names += found
    of_node = counts.get("gpus-per-node", counts.get("gres"))
    return counts.get("gpus"), of_node, counts.get("gpus-per-task"), names


def _ram_mib(script: Script, *, cores: int, gpus: int) -> int:
    lines = [line for option in RAM_OPTIONS if (line := script.last(option))]
    if lines[1:]:
        raise lines[1].error(f"--{lines[0].name} also says how much memory. Keep one.")
    factors = {"mem": 1, "mem-per-cpu": cores, "mem-per-gpu": gpus}
    return lines[0].read(mib_in) * factors[lines[0].name] if lines else 0


def _limit(
    script: Script, own: tuple[str, ...], others: tuple[str, ...], count: int, most: int, what: str
) -> None:
    """The line that is named has one of `own`, or else one of `others`."""
    if count > most and (line := script.last(*own) or script.last(*others)):
        raise line.error(f"Asks for {count:,} {what}, and the limit is {most:,}. Ask for less.")
