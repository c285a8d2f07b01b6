"""The command and the variables that start a trial's program on its share of this host."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from cuda_farm.core.layout import HOOKS, IGNORED_CHECKPOINT
from cuda_farm.core.live_records import TrialVitals
from cuda_farm.core.own_program import STOPS_EARLY_VARIABLE
from cuda_farm.spec.batch_job import BatchJob
from cuda_farm.spec.sweep import Trial
from cuda_farm.spec.value_types import typed
from cuda_farm.worker.checkpoints.resumption import latest_in
from cuda_farm.worker.checkpoints.save_files import SaveFiles, checkpoint_among
from cuda_farm.worker.environments.hook_files import prepare_hook_folder
from cuda_farm.worker.environments.job_secrets import command_with_secrets
from cuda_farm.worker.environments.preparation import PreparedEnvironment
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.environments.work_folders import WorkFolder
from cuda_farm.worker.execution.across_nodes import (
    NodePlace,
    RanksOnSeveralWorkers,
    folder_variable,
)
from cuda_farm.worker.execution.arguments import TrialWords
from cuda_farm.worker.execution.gpus import showing_only
from cuda_farm.worker.execution.launch import share_cpus
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.execution.tuning import gpu_variables, thread_variables
from cuda_farm.worker.execution.wandb_agent import wandb_arguments, wandb_mode, wandb_variables
from cuda_farm.worker.hooks.protocol import FOLDER_VARIABLE
from cuda_farm.worker.scheduling.batch_start import BatchStart
from cuda_farm.worker.scheduling.context import TaskContext
from cuda_farm.worker.scheduling.packer import Lease
from cuda_farm.worker.scheduling.restarts import History
from cuda_farm.worker.watching.client_requests import OnShow


class Invocation:
    """`at_once` is how many trials share the host's cores."""

    def __init__(
        self, context: TaskContext, trial: Trial, folders: TrialFolders, lease: Lease, at_once: int
    ) -> None:
        self._context, self._trial, self._folders = context, trial, folders
        self._lease, self._at_once = lease, at_once
        self.cards = [card for card in context.gpus.cards if card.uuid in lease.mib_by_card]
        self.batch_job = BatchJob.from_text(context.spec.batch_job)
        self._places = {
            "output": str(folders.output),
            "checkpoint": str(folders.checkpoint),
            **{name: str(path) for name, path in context.environment.inputs.items()},
        }

    def build(
        self, history: History, place: NodePlace | None = None
    ) -> tuple[list[str], dict[str, str]]:
        """`place` is this host's among the nodes of a program that has several."""
        work = self._folders.work
        assert work
        environment = self._context.environment.in_folder(work)
        self._paths = self._context.named.replacements(work)
        words = TrialWords(self._places, self._trial.values, self._paths)
        program = self._program(environment, words)
        command = command_with_secrets(program, self._context.spec, environment.env)
        given = self._given_variables(work, words)
        given |= self._hooked(program, environment) | self._context.watching.reader.variables()
        network = place.network_variables | folder_variable(work.cwd) if place else {}
        if job := self.batch_job:
            start = BatchStart(job, self._context, self._trial, self._folders)
            env = self._variables(work, words, network=network, given=given)
            command, added = start.build(command, env, history, place, gpus=len(self.cards))
        else:
            command, added = self._launched(command, environment, place)
        return self._in_environment(command, work, words, network=network, given=given | added)

    def on_show(self, vitals: Callable[[], TrialVitals], tree: ProcessTree | None = None) -> OnShow:
        context = self._context
        return OnShow(
            vitals=vitals,
            beside=self._beside,
            reader=context.watching.reader,
            secrets=context.environment.secrets,
            tree=tree,
        )

    def _beside(self, command: list[str]) -> tuple[list[str], dict[str, str], Path]:
        """A user's command gets no hooks, which would take the trial's saves for its own."""
        work = self._folders.work
        assert work
        words = TrialWords(self._places, self._trial.values, self._paths)
        if command[0] in ("python", "python3"):  # a worker may have neither on its PATH
            command = [self._context.environment.in_folder(work).python or command[0], *command[1:]]
        given = self._given_variables(work, words)
        return *self._in_environment(command, work, words, network={}, given=given), work.cwd

    def _in_environment(
        self,
        command: list[str],
        work: WorkFolder,
        words: TrialWords,
        *,
        network: dict[str, str],
        given: dict[str, str],
    ) -> tuple[list[str], dict[str, str]]:
        environment = self._context.environment.in_folder(work)
        env = self._variables(work, words, network=network, given=given)
        if environment.container:
            return environment.container.wrap(command, env, cwd=work.cwd, overriding=list(given))
        return command, env

    def _variables(
        self, work: WorkFolder, words: TrialWords, *, network: dict[str, str], given: dict[str, str]
    ) -> dict[str, str]:
        environment = self._context.environment.in_folder(work)
        own = environment.env | {
            name: words.in_text(value) for name, value in self._filled_variables(environment)
        }
        if self.batch_job:  # this machine may itself be inside a Slurm job
            typed = self._context.spec.variables
            own = {n: v for n, v in own.items() if n in typed or not n.startswith("SLURM_")}
        return self._default_variables(own, words) | network | own | given

    def _filled_variables(self, environment: PreparedEnvironment) -> Iterator[tuple[str, str]]:
        """Only the user's own hold placeholders."""
        for name, value in self._context.spec.variables.items():
            if environment.env.get(name) == value:
                yield name, value

    def _program(self, environment: PreparedEnvironment, words: TrialWords) -> list[str]:
        command, passing, spec = environment.command, self._context.passing, self._context.spec
        # A bundle's own program reads its values from the environment, with their types.
        if not spec.is_own_program:
            if run := passing.wandb:  # whose file says where the values go
                run = replace(run, arguments=words.in_command(run.arguments))
                variables = {name: words.in_text(value) for name, value in spec.variables.items()}
                folder = self._folders.root
                added = wandb_arguments(run, words.values, variables=variables, folder=folder)
                command = words.in_command(command) + added
            else:
                command = words.with_options(command, passing, spec.variables.values())
            command += self._on_resume()
        return environment.notebook.command(command) if environment.notebook else command

    def _launched(
        self, command: list[str], environment: PreparedEnvironment, place: NodePlace | None
    ) -> tuple[list[str], dict[str, str]]:
        ranks = self._context.spec.ranks
        first = self._lease.slot * ranks
        cpus = [
            share_cpus(self._context.limits.cpus, parts=self._at_once * ranks, part=first + rank)
            for rank in range(ranks)
        ]
        launcher = environment.launcher
        launcher = RanksOnSeveralWorkers(launcher, place) if place else launcher
        return launcher.launch(command, cards=self.cards, cpus=cpus)

    def _hooked(self, program: list[str], environment: PreparedEnvironment) -> dict[str, str]:
        """Sets up the framework hooks, and returns the variables that bring them in."""
        if not environment.hooked_path:
            return {}
        spec, folders = self._context.spec, self._folders
        settings = {
            "is_on": spec.auto_resume,
            "speeds_up": spec.speed_up,
            "seconds": spec.checkpoint_seconds,
            "started_at": time.time(),
            "run": self._context.run_id,
            "work_key": spec.command_key(),
            "command": program,
            "ignored": str(folders.root / IGNORED_CHECKPOINT / HOOKS),
        }
        prepare_hook_folder(folders.hooks, settings)
        return {"PYTHONPATH": environment.hooked_path, FOLDER_VARIABLE: str(folders.hooks)}

    def _on_resume(self) -> list[str]:
        words = self._context.spec.on_resume
        save = SaveFiles().among(self._folders.watched(), marks_its_saves=False) if words else {}
        if not (state := checkpoint_among(save)):
            return []
        latest = str(self._folders.locate(latest_in(state)))
        places = self._places | {"latest": latest}
        return TrialWords(places, self._trial.values, self._paths).in_command(words)

    def _default_variables(self, own: dict[str, str], words: TrialWords) -> dict[str, str]:
        context, is_shared = self._context, self._lease.need.gpu_mib is not None
        job, spec = self.batch_job, context.spec
        ranks = math.ceil(job.tasks / spec.nodes) if job else spec.ranks
        threads = max(1, int(context.limits.cores / (self._at_once * ranks)))
        defaults = thread_variables(threads, own) | wandb_mode(own)
        if wandb := context.passing.wandb:
            defaults |= wandb_variables(wandb, words.values, folder=self._folders.root)
        return defaults | gpu_variables(self.cards, shared=is_shared, own=own)

    def _given_variables(self, work: WorkFolder, words: TrialWords) -> dict[str, str]:
        spec = self._context.spec
        given = {f"{n.upper()}_DIR": path for n, path in self._places.items() if "." not in n} | {
            "PWD": str(work.cwd),
            "CHECKPOINT_COMPLETE": str(self._folders.complete_mark),
            "CUDA_FARM_TRIAL": self._trial.name,
            "CUDA_FARM_VALUES": json.dumps(typed(words.values)),
            "CUDA_FARM_CHECKPOINT_SECONDS": str(spec.checkpoint_seconds),
        }
        given |= {side.variable: str(side.path) for side in self._folders.sides}
        if self._context.pruner and spec.is_own_program:
            given[STOPS_EARLY_VARIABLE] = "1"
        if "DATA_DIR" in spec.variables:
            del given["DATA_DIR"]
        if self.cards or spec.device == "cpu":
            given |= showing_only(self.cards)
        if self._lease.need.gpu_mib is not None:
            given["CUDA_FARM_GPU_MIB"] = str(self._lease.need.gpu_mib)
        return given
