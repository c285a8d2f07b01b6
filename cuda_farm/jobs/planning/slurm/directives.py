"""Turns a script's `#SBATCH` lines into the settings of a run."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cuda_farm.core.console import counted, duration, listed, size_text
from cuda_farm.core.errors import FarmError
from cuda_farm.core.secrets.secret_values import looks_like_secret
from cuda_farm.core.shell import user_path
from cuda_farm.farm.fleets import RAM, VCPUS
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.batch_files import is_batch_script
from cuda_farm.jobs.planning.parameters import MAX_VALUE_CHARACTERS
from cuda_farm.jobs.planning.program import MAX_NAME_CHARACTERS, Program
from cuda_farm.jobs.planning.slurm import resources, unsupported
from cuda_farm.jobs.planning.slurm.resources import Resources
from cuda_farm.jobs.planning.slurm.script import Script
from cuda_farm.jobs.planning.slurm.values import Signal, array_in, mib_in, seconds_in, signal_in
from cuda_farm.spec.batch_job import TASK_ID, BatchJob
from cuda_farm.spec.kinds import Variables
from cuda_farm.spec.run_spec import RunSpec

# Slurm repeats these options in variables, and only if they are given.
_AS_GIVEN = {
    "account": "JOB_ACCOUNT",
    "partition": "JOB_PARTITION",
    "qos": "JOB_QOS",
    "cpus-per-gpu": "CPUS_PER_GPU",
    "gpu-bind": "GPU_BIND",
    "gpus": "GPUS",
    "gpus-per-node": "GPUS_PER_NODE",
    "gpus-per-task": "GPUS_PER_TASK",
    "ntasks-per-gpu": "NTASKS_PER_GPU",
}


def with_directives(spec: RunSpec, program: Program, *, is_local: bool, emit: Emit) -> RunSpec:
    """What `spec` states wins, as sbatch's own options do."""
    if not (program.file and program.is_batch_script):
        _check_other_command(spec, emit)
        return spec
    script, is_shell = Script(program.file), spec.command[0] != "python"
    asked = resources.resources_of(script, spec)
    unsupported.refuse_options(script, has_image=bool(spec.image))
    if is_shell:
        unsupported.refuse_commands(script, has_image=bool(spec.image), nodes=asked.nodes)
    _refuse_misfits(spec, script, asked, is_local=is_local)
    job = _job_of(script, asked, spec)
    spec, job = _in_its_folder(spec, job, script, program)
    spec, job = _with_array(spec, job, script, emit)
    implied = RunSpec(
        job_name=job.name,
        **{"nodes": asked.nodes} if asked.nodes > 1 else {},
        # A local run takes the GPUs that there are.
        **{"gpus": asked.gpus} if asked.gpus == 0 or (asked.gpus and not is_local) else {},
        **{} if job.may_requeue or is_local else {"retries": 0},
    )
    if exported := dict(_exported(script)):
        spec = spec.updated(variables=exported | dict(spec.variables))
    if len(text := job.to_text()) > MAX_VALUE_CHARACTERS:
        raise FarmError(f"{script.name}: its #SBATCH values are too long. Shorten --output.")
    emit(Notice(f"From #SBATCH: {', '.join(_summary(job, asked, spec))}."))
    for notice in _notices(script, asked, is_shell=is_shell, is_local=is_local):
        emit(notice)
    return implied.updated(**spec.stated).updated(batch_job=text)


def host_amounts(spec: RunSpec) -> dict[str, float]:
    """The least cores and RAM that the script asks of a worker, by the service's names."""
    job = BatchJob.from_text(spec.batch_job)
    amounts = {VCPUS: job.cores, RAM: job.ram_mib} if job else {}
    return {name: least for name, least in amounts.items() if least}


def _check_other_command(spec: RunSpec, emit: Emit) -> None:
    if spec.command[0] == "sbatch":
        raise FarmError("Leave out `sbatch`, as in: cuda-farm run train.sbatch")
    for word in spec.command[:2] if spec.code_dir else ():
        if "." in word and len(word) < 255 and is_batch_script(Path(spec.code_dir or "", word)):
            advice = f"To have them read: cuda-farm run {word.removeprefix('./')}"
            emit(Notice(f"As a command, {word} runs without its #SBATCH lines. {advice}"))


def _refuse_misfits(spec: RunSpec, script: Script, asked: Resources, *, is_local: bool) -> None:
    if spec.ranks > 1:
        raise FarmError(
            f"--ranks {spec.ranks}: {script.name} is a batch script, and starts its own tasks. "
            f"Remove it, and write `#SBATCH --ntasks-per-node={spec.ranks}` and `srun` there."
        )
    array, nodes = script.last("array"), script.last("nodes") or script.last("ntasks")
    if array and spec.sweep_file:
        raise array.error("--sweep also lists the trials. Keep one, or use --each.")
    if array and asked.nodes > 1:
        raise array.error("Each element runs on one node. Pass --nodes 1, or drop the array.")
    if is_local and asked.nodes > 1 and nodes and "nodes" not in spec.stated:
        raise nodes.error("Several nodes need the farm's own machines. Here, pass --nodes 1.")


def _job_of(script: Script, asked: Resources, spec: RunSpec) -> BatchJob:
    name = "".join(filter(str.isprintable, spec.job_name or script.value("job-name", str, "")))
    signal, seconds = (
        script.value("signal", signal_in, Signal()),
        script.value("time", seconds_in, 0),
    )
    requeue = script.last("requeue", "no-requeue")
    demanding = (*resources.GPU_OPTIONS, *resources.CORE_OPTIONS, *resources.RAM_OPTIONS)
    demands = filter(None, map(script.last, (*demanding, *resources.TASK_OPTIONS)))
    return BatchJob(
        name=(name or script.name)[:MAX_NAME_CHARACTERS],
        tasks=asked.tasks,
        cpus_per_task=asked.cpus_per_task,
        cores=asked.cores,
        ram_mib=asked.ram_mib,
        gpus=asked.gpus or 0,
        seconds=0 if spec.max_hours else seconds,
        signal=signal.name,
        signal_seconds=signal.seconds,
        signals_the_script=signal.is_for_the_script,
        output=script.value("output", _log_name, ""),
        error=script.value("error", _log_name, ""),
        appends=script.value("open-mode", _is_appending, False),
        may_requeue=not (requeue and requeue.name == "no-requeue"),
        variables=dict(_variables(script, asked)),
        demands=", ".join(str(line).removeprefix(f"{script.name}, ") for line in demands)[:200],
    )


def _variables(script: Script, asked: Resources) -> Iterator[tuple[str, str]]:
    for option, name in _AS_GIVEN.items():
        if line := script.last(option):
            yield name, line.value[:60]
    if script.last(*resources.TASK_OPTIONS):
        yield from (("NTASKS", str(asked.tasks)), ("NPROCS", str(asked.tasks)))
    if script.last("ntasks-per-node"):
        yield "NTASKS_PER_NODE", str(math.ceil(asked.tasks / asked.nodes))
    if script.last("cpus-per-task"):
        yield "CPUS_PER_TASK", str(asked.cpus_per_task)
    if line := script.last("mem-per-cpu", "mem-per-gpu"):
        yield line.name.upper().replace("-", "_"), str(line.read(mib_in))
    elif script.last("mem"):
        yield "MEM_PER_NODE", str(asked.ram_mib)


def _is_elsewhere(pattern: str) -> bool:
    return pattern != os.devnull and bool(re.match(r"[/~$]|(.*/)?\.\./", pattern))


def _log_name(pattern: str) -> str:
    """One in a folder of the cluster keeps only its name, and so arrives with the outputs."""
    if not pattern or pattern.endswith("/"):
        raise ValueError("Names no file. Write it like logs/%j.out.")
    return PurePosixPath(pattern).name if _is_elsewhere(pattern) else pattern


def _is_appending(mode: str) -> bool:
    if mode not in ("append", "truncate"):
        raise ValueError("Write append or truncate.")
    return mode == "append"


def _in_its_folder(
    spec: RunSpec, job: BatchJob, script: Script, program: Program
) -> tuple[RunSpec, BatchJob]:
    assert spec.code_dir
    if program.workdir or not (line := script.last("chdir")):
        return spec, job
    folder = (spec.code_dir / user_path(line.value)).resolve()
    if not os.path.isdir(folder):  # noqa: PTH112
        raise line.error("There is no such folder here. Choose one with --workdir, such as `.`.")
    start = program.words_to_start(folder)
    job = replace(job, submit_folder=Path(os.path.relpath(spec.code_dir, folder)).as_posix())
    return spec.updated(code_dir=folder, command=[*start, *spec.command[len(start) :]]), job


def _with_array(
    spec: RunSpec, job: BatchJob, script: Script, emit: Emit
) -> tuple[RunSpec, BatchJob]:
    """An index that is given, with --each or --env, chooses among the elements."""
    if line := script.last("array"):
        indexes, step, most_at_once = line.read(array_in)
        facts = {"COUNT": len(indexes), "MIN": indexes[0], "MAX": indexes[-1], "STEP": step}
        variables = job.variables | {f"ARRAY_TASK_{name}": str(n) for name, n in facts.items()}
        job = replace(job, variables=variables, most_at_once=most_at_once)
        if TASK_ID not in spec.variables:
            spec = spec.updated(each={TASK_ID: list(map(str, indexes)), **spec.each})
        if 0 < most_at_once < spec.workers:
            emit(Notice(f"Using {counted(most_at_once, 'worker')}, for {line}."))
            spec = spec.updated(workers=most_at_once)
    if TASK_ID in spec.each:
        spec = spec.updated(variables={**spec.variables, TASK_ID: f"{{{TASK_ID}}}"})
    return spec, job


def _exported(script: Script) -> Iterator[tuple[str, str]]:
    """A name with no value comes from the shell, as any that a script reads does."""
    if not (line := script.last("export")):
        return
    for word in line.value.split(","):
        if "=" in word:
            [(name, value)] = Variables().from_words([word], f"{line.place}: --export").items()
            if looks_like_secret(name, value):
                raise FarmError(f"{line.place}: {name} looks like a secret. Pass it with --secret.")
            yield name, value


def _summary(job: BatchJob, asked: Resources, spec: RunSpec) -> Iterator[str]:
    if "ARRAY_TASK_COUNT" in job.variables:
        limit = f" ({job.most_at_once:,} at a time)" if job.most_at_once else ""
        yield f"an array of {int(job.variables['ARRAY_TASK_COUNT']):,}{limit}"
    yield counted(job.tasks, "task") + f" on {asked.nodes} nodes" * (asked.nodes > 1)
    amounts = [counted(n, noun) for n, noun in ((job.gpus, "GPU"), (job.cores, "CPU")) if n]
    amounts += [f"{size_text(job.ram_mib << 20)} of RAM"] if job.ram_mib else []
    yield from (amount + " a node" * (asked.nodes > 1) for amount in amounts)
    if job.seconds:
        yield f"{duration(job.seconds)} at most"
    if not job.may_requeue and not spec.retries:
        yield "no restart after an interruption"


def _notices(
    script: Script, asked: Resources, *, is_shell: bool, is_local: bool
) -> Iterator[Notice]:
    options, commands = unsupported.skipped_in(script, is_shell=is_shell)
    if names := [*options, *asked.site_names]:
        advice = " --gpu-memory or --fleet chooses a card." * bool(asked.site_names)
        yield Notice(f"Skipped, as they concern a cluster: {', '.join(names)}.{advice}")
    if commands:
        where = "Skipped unless this machine has them" if is_local else "Skipped on a worker"
        instead = "" if is_local else " The job has its own packages."
        yield Notice(f"{where}: {', '.join(commands)}.{instead}")
    for line in filter(None, map(script.last, ("output", "error"))):
        if _is_elsewhere(line.value):
            yield Notice(f"{line}: it goes among the outputs, as {_log_name(line.value)}.")
    if asked.gpus is None and not is_local:
        yield Notice("The script asks for no GPU. It gets one unless you pass --gpus 0.")
    if script.ignored:
        lines = listed(list(map(str, script.ignored)), 8)
        yield Notice(
            f"{script.name}, line{'s' * (len(script.ignored) > 1)} {lines}: ignored, as in Slurm. "
            "#SBATCH must start its line, in capitals, before the first command.",
            is_warning=True,
        )
    for text in unsupported.folders_left_for(script) if is_shell else ():
        yield Notice(text, is_warning=True)
