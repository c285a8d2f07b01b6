"""Starts a Slurm batch script: its variables, its commands, and its text as bash must read it."""

import json
import math
import os
import re
import shlex
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.spec.batch_job import SITE_SOURCE, TASK_ID, BatchJob
from cuda_farm.spec.sweep import Trial
from cuda_farm.worker.environments import slurm_commands
from cuda_farm.worker.environments.preparation import PreparedEnvironment
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.across_nodes import NodePlace
from cuda_farm.worker.hooks.protocol import SLURM_VARIABLE
from cuda_farm.worker.scheduling.batch_variables import batch_variables
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.restarts import History
from cuda_farm.worker.slurm.allocation import ALLOCATION, Allocation

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "HOME", "TMPDIR")


def slurm_folder(folders: TrialFolders) -> Path:
    """Nothing in it is stored."""
    return folders.root / "slurm"


class BatchStart:
    def __init__(
        self, job: BatchJob, context: TaskContext, trial: Trial, folders: TrialFolders
    ) -> None:
        assert folders.work
        self._job, self._context, self._trial, self._folders = job, context, trial, folders
        self._work, self._folder = folders.work, slurm_folder(folders)
        self._environment: PreparedEnvironment = context.environment.in_folder(self._work)
        self._commands = context.scratch / "slurm-commands"

    def build(
        self,
        program: list[str],
        env: dict[str, str],
        history: History,
        place: NodePlace | None,
        *,
        gpus: int,
    ) -> tuple[list[str], dict[str, str]]:
        """The command, and the variables to add to `env`. Only the first node runs the script."""
        context, folder = self._context, self._folder
        python = self._environment.python if self._environment.container else sys.executable
        if not python:
            raise FarmError("A batch script needs Python 3.8 or later in the image. Add one.")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True)
        (folder / "tmp").mkdir()
        slurm_commands.write_commands(
            self._commands,
            python=python,
            # Unlike dash, bash passes on the functions that a script exports.
            shell="/usr/bin/env bash" if program[0] == "bash" else "/bin/sh",
            address=place.address if place else None,
            is_on_farm=context.is_on_farm,
        )
        allocation = self._allocation(program, env, history, place, gpus=gpus)
        (folder / ALLOCATION).write_text(json.dumps(asdict(allocation)))
        own = {n: v for n, v in allocation.variables.items() if n not in context.spec.variables}
        own |= self._own_variables(place)
        if place and place.node > 1:
            return slurm_commands.entry_command(self._commands, python, "node"), own
        if program[0] == "bash":
            own["CUDA_FARM_IS_SCRIPT"] = "1"  # which the bash that reads it unsets
        start = slurm_commands.entry_command(self._commands, python, "script")
        return [*start, *self._with_plain_script(program)], own

    def _allocation(
        self,
        program: list[str],
        env: dict[str, str],
        history: History,
        place: NodePlace | None,
        *,
        gpus: int,
    ) -> Allocation:
        job, cwd = self._job, self._work.cwd
        hosts, node = (list(place.addresses), place.node - 1) if place else (["127.0.0.1"], 0)
        # A script that says nothing of cores has its trial's share of the host.
        cpus = job.cores or int(env["CUDA_FARM_CORES"])
        cpus = max(cpus, math.ceil(job.tasks / len(hosts)))
        index = env.get(TASK_ID) if TASK_ID in self._context.spec.variables else None
        variables = batch_variables(
            job, self._trial, history, index=index, hosts=hosts, node=node, cpus=cpus, gpus=gpus
        )
        variables["SLURM_SUBMIT_DIR"] = os.path.normpath(cwd / job.submit_folder)
        variables["SLURM_TMPDIR"] = str(self._folder / "tmp")
        places = {name: env[name] for name in _SEARCH_PATHS if len(env.get(name, "")) > 1}
        places |= {name: str(path) for name, path in self._environment.inputs.items()}
        places |= {"cwd": str(cwd), "work": str(self._work.path), "trial": str(self._folders.root)}
        places["commands"] = str(self._commands)
        if self._environment.python:
            places["python"] = str(Path(self._environment.python).parent)
        return Allocation(
            variables=variables,
            hosts=hosts,
            node=node,
            tasks=job.tasks,
            cpus_per_task=job.cpus_per_task,
            cpus_per_node=cpus,
            gpus_per_node=gpus,
            script=str(cwd / program[1]),
            output=job.output,
            error=job.error,
            appends=job.appends,
            may_requeue=job.may_requeue,
            seconds=job.seconds,
            commands=str(self._commands / slurm_commands.COMMANDS),
            places=places,
            ports=list(place.step_ports) if place else [],
            key=place.step_key if place else "",
        )

    def _own_variables(self, place: NodePlace | None) -> dict[str, str]:
        own = {
            SLURM_VARIABLE: str(self._folder),
            "BASH_ENV": str(self._commands / slurm_commands.PRELUDE),
            "HYDRA_LAUNCHER": "fork",  # or MPICH would start its ranks through srun
            "CUDA_FARM_IS_WORKER": "1" * self._context.is_on_farm,
        }
        if place:
            # torchrun goes by the host's name, both to tell the others and to know that it leads.
            own |= {"PET_LOCAL_ADDR": place.address, "HOSTNAME": place.address}
            own |= {"PET_RDZV_CONF": "is_host=1"} if place.node == 1 else {}
        return own

    def _with_plain_script(self, program: list[str]) -> list[str]:
        """A shell gets the flags of the `#!` line, and a copy where it would stumble over the text.

        A login shell would replace the job's PATH, so that flag is left out.
        """
        shell, name, *arguments = program
        if Path(shell).name.startswith("python"):
            return program
        original = (self._work.cwd / name).read_bytes()
        text = (self._work.cwd / name).read_text("utf-8-sig", errors="surrogateescape")
        first = text.partition("\n")[0] if text.startswith("#!") else ""
        flags = [f"-{letter}" for word in re.findall(r"\s-([a-z]+)", first) for letter in word]
        if shell == "bash":
            text = SITE_SOURCE.sub(r"\g<before>cuda_farm_source \g<file>", text)
        if (plain := text.encode(errors="surrogateescape")) != original:
            own_name = f"BASH_ARGV0={shlex.quote(name)}; " if shell == "bash" else ""
            (copy := self._folder / "script").write_bytes(os.fsencode(own_name) + plain)
            name = str(copy)
        return [shell, *(flag for flag in flags if flag[1] in "aefuvx"), name, *arguments]
