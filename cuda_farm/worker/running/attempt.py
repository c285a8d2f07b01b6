"""Runs a trial's program once, on the share of the host that it was given."""

import json
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.worker.host.gpus import Gpus
from cuda_farm.worker.host.limits import Limits
from cuda_farm.worker.host.packer import Lease
from cuda_farm.worker.host.tuning import gpu_variables, thread_variables
from cuda_farm.worker.host.usage import Footprint, Sampler
from cuda_farm.worker.inputs.code import CODE
from cuda_farm.worker.inputs.workshop import Workshop
from cuda_farm.worker.program import REFUSED
from cuda_farm.worker.running.arguments import fill
from cuda_farm.worker.running.halt import Halt, Reason
from cuda_farm.worker.running.processes import ProcessTree
from cuda_farm.worker.running.program_log import ProgramLog
from cuda_farm.worker.running.ranks import share_cpus
from cuda_farm.worker.running.stopping import stop_tree
from cuda_farm.worker.running.syncer import Syncer
from cuda_farm.worker.running.trial_folders import WORK, TrialFolders
from cuda_farm.worker.settings import Settings
from cuda_farm.worker.storage.checkpoints import Checkpoints
from cuda_farm.worker.storage.wholeness import is_quiet
from cuda_farm.worker.sweep import Trial, typed

# For what a program leaves running when it ends.
LEFTOVER_GRACE_SECONDS = 4
POLL_SECONDS = 0.1
# A shell reports its child's signal as 128 more.
_OF_SIGTERM, _OF_SIGKILL = ((-number, 128 + number) for number in (signal.SIGTERM, signal.SIGKILL))


@dataclass(frozen=True, kw_only=True)
class Bench:
    """What the trials of a task run on."""

    settings: Settings
    workshop: Workshop
    limits: Limits
    gpus: Gpus
    sampler: Sampler
    halt: Halt
    scratch: Path
    is_on_farm: bool


@dataclass(frozen=True, kw_only=True)
class Ending:
    exit_code: int  # negative for a signal
    stopped_by: Reason | None = None
    seconds: float = 0
    last_words: str = ""
    is_refusal: bool = False
    ran_out_of_gpu_memory: bool = False
    checkpoint_is_whole: bool = True

    @property
    def was_killed(self) -> bool:
        """As the kernel does when RAM runs out."""
        return self.exit_code in _OF_SIGKILL


class Attempt:
    """`at_once` is how many trials share the host's cores."""

    def __init__(
        self, bench: Bench, trial: Trial, folders: TrialFolders, lease: Lease, *, at_once: int
    ) -> None:
        self._bench, self._trial, self._folders = bench, trial, folders
        self._lease, self._at_once = lease, at_once
        self._cards = [card for card in bench.gpus.cards if card.uuid in lease.mib_by_card]
        self._places = {
            "output": str(folders.output),
            "checkpoint": str(folders.checkpoint),
            "data": str(bench.workshop.data_dir),
        }

    def run(self, checkpoints: Checkpoints, footprint: Footprint, *, label: str) -> Ending:
        bench, folders, started = self._bench, self._folders, time.monotonic()
        assert folders.work
        command, variables = self._command()
        try:
            tree = ProcessTree(
                command,
                env=self._environment() | variables,
                cwd=folders.work.cwd,
                ranks=bench.settings.ranks,
            )
        except OSError as error:
            return Ending(exit_code=127, last_words=f"{command[0]} can't start: {error.strerror}")
        assert tree.root.stdout
        log = ProgramLog(tree.root.stdout, folders.log, label=label, secrets=bench.workshop.secrets)
        seconds = bench.settings.checkpoint_seconds
        syncer = Syncer(checkpoints, folders, tree, bench.halt, seconds=seconds, label=label)
        with bench.sampler.watching(tree, list(self._lease.mib_by_card), footprint):
            while not tree.exited.wait(POLL_SECONDS) and not bench.halt.reason:
                pass
            reason = None if tree.exited.is_set() else bench.halt.reason
            stop_tree(
                tree,
                grace_seconds=bench.halt.grace_seconds if reason else LEFTOVER_GRACE_SECONDS,
                root_first=bench.settings.is_own_program,
                is_saving=lambda: checkpoints.is_saving(tree.files_being_written()),
                is_between_saves=lambda used: is_quiet(
                    folders.scan_checkpoint(), patience_used=used
                ),
            )
        syncer.close()
        log.finish()
        code = -signal.SIGKILL if tree.root.returncode is None else tree.root.returncode
        is_refusal = code == REFUSED and bench.settings.is_own_program and bool(log.tail)
        return Ending(
            exit_code=code,
            stopped_by=reason if tree.was_stopped else None,
            seconds=time.monotonic() - started,
            last_words=log.tail[-1] if is_refusal else log.last_words,
            is_refusal=is_refusal,
            ran_out_of_gpu_memory=log.ran_out_of_gpu_memory,
            checkpoint_is_whole=self._is_whole(checkpoints, tree, code),
        )

    def _is_whole(self, checkpoints: Checkpoints, tree: ProcessTree, code: int) -> bool:
        """Our own signals wait for a save to end. Anyone else's may have come at any moment."""
        has_ranks = self._bench.settings.ranks > 1  # whose launcher kills them when one fails
        if tree.was_cut:
            return not code and not checkpoints.file_cut_short()
        if not code or (tree.was_stopped and code in _OF_SIGTERM and not has_ranks):
            return True
        is_killed = not tree.was_stopped and (code < 0 or code in _OF_SIGKILL or has_ranks)
        return not is_killed and not checkpoints.file_cut_short()

    def _command(self) -> tuple[list[str], dict[str, str]]:
        workshop, ranks = self._bench.workshop, self._bench.settings.ranks
        # A bundle's own program reads its values from the environment, with their types.
        command = workshop.command
        if not self._bench.settings.is_own_program:
            command = fill(command, self._places, self._trial.values)
        if workshop.launcher is None:
            return command, {}
        first = self._lease.slot * ranks
        cpus = [
            share_cpus(self._bench.limits.cpus, parts=self._at_once * ranks, part=first + rank)
            for rank in range(ranks)
        ]
        return workshop.launcher.launch(command, cards=self._cards, cpus=cpus)

    def _environment(self) -> dict[str, str]:
        bench, own = self._bench, self._bench.workshop.env
        threads = max(1, int(bench.limits.cores / (self._at_once * bench.settings.ranks)))
        is_shared = self._lease.need.gpu_mib is not None
        given = {f"{name.upper()}_DIR": path for name, path in self._places.items()} | {
            "PWD": str(self._folders.locate(f"{WORK}/{CODE}")),
            "CUDA_FARM_TRIAL": self._trial.name,
            "CUDA_FARM_VALUES": json.dumps(typed(self._trial.values)),
            "CUDA_FARM_CHECKPOINT_SECONDS": str(bench.settings.checkpoint_seconds),
        }
        if "DATA_DIR" in bench.settings.variables:
            del given["DATA_DIR"]
        if self._cards or bench.settings.device == "cpu":
            given["CUDA_VISIBLE_DEVICES"] = ",".join(card.uuid for card in self._cards)
        if is_shared:
            given["CUDA_FARM_GPU_MIB"] = str(self._lease.need.gpu_mib)
        defaults = thread_variables(threads, own) | gpu_variables(
            self._cards, shared=is_shared, own=own
        )
        return defaults | own | given
