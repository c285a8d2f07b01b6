"""A task of a job's `run` step.

A program that fails, or a setting that can't work, is written into the task's account and the
task exits 0: only then is anything uploaded. Any other exit asks the service for a retry.
"""

import hashlib
import json
import os
import shlex
import signal
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cuda_farm.worker import layout
from cuda_farm.worker.console import say, size_text
from cuda_farm.worker.errors import FarmError
from cuda_farm.worker.host.gpus import Gpus
from cuda_farm.worker.host.limits import Limits
from cuda_farm.worker.host.tuning import temporary_root
from cuda_farm.worker.host.usage import Sampler
from cuda_farm.worker.inputs.workshop import prepare
from cuda_farm.worker.running.attempt import Bench
from cuda_farm.worker.running.halt import Halt, Reason
from cuda_farm.worker.running.janitor import janitor
from cuda_farm.worker.running.needs import fit
from cuda_farm.worker.running.scheduler import Scheduler
from cuda_farm.worker.running.trial_run import TrialRun
from cuda_farm.worker.settings import Settings
from cuda_farm.worker.storage.ledger import Ledger, open_run
from cuda_farm.worker.storage.patience import patiently
from cuda_farm.worker.storage.store import Unreachable, open_store
from cuda_farm.worker.sweep import Trial, read_sweep

# The service ends a task after 120 hours.
TASK_HOURS = 119.0
TRY_AGAIN = 75
TERMINATED = 128 + signal.SIGTERM


def run_task(arguments: list[str]) -> int:
    """`arguments` are NAME=VALUE, and then `--` and the bundle's own program, if it has one."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    parameters = dict(word.partition("=")[::2] for word in arguments[:end])
    return Task(parameters, arguments[end + 1 :]).run()


class Task:
    def __init__(self, parameters: dict[str, str], program: list[str]) -> None:
        self._parameters, self._program = parameters, program
        self._output_dir = Path(parameters["OutputDir"]).resolve()
        self._session = Path(parameters["Session"])
        self._worker = int(parameters.get("Worker", 1))
        self._bucket = os.environ.get("DEADLINE_JA_S3_BUCKET")
        self._job_id = os.environ.get("DEADLINE_JOB_ID") if self._bucket else None
        self._run_id = self._job_id or hashlib.sha256(bytes(self._session)).hexdigest()[:16]
        self._halt = Halt(self._session)
        self._account: dict[str, Any] = {
            "format": layout.FORMAT,
            "run": self._run_id,
            "job_id": self._job_id,
            "job_name": parameters.get("JobName", ""),
        }

    def run(self) -> int:
        self._refuse_another_runs_folder()
        if self._job_id:
            hours = float(os.environ.get("CUDA_FARM_TASK_HOURS", TASK_HOURS))
            self._halt.after(hours * 3600, Reason.TASK_LIMIT)
        # On the disk of the output folder, so that delivering a file doesn't copy it.
        home = self._session if self._job_id else self._output_dir / layout.STATE
        home.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=home)).resolve()
        temporary = Path(tempfile.mkdtemp(prefix="cf-", dir=temporary_root()))
        os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
        with janitor(scratch, temporary):
            try:
                code = self._work(scratch)
            except FarmError as error:
                say(str(error))
                self._account["problem"], code = str(error), 0
            except (Unreachable, OSError) as error:
                say(f"openjd_fail: This worker can't go on: {error}")
                return TRY_AGAIN
        file = layout.account_file(self._output_dir, self._worker)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(self._account))
        return code

    def _refuse_another_runs_folder(self) -> None:
        first = layout.account_file(self._output_dir, 1)
        is_ours = first.exists() and json.loads(first.read_text())["run"] == self._run_id
        is_used = (layout.local_store(self._output_dir) / layout.RUN_KEY).exists()
        if is_used and not (is_ours or self._job_id or self._parameters.get("Resume")):
            raise FarmError(f"{self._output_dir} holds another run. Resume it, or choose another.")

    def _store_address(self, run: str | None) -> str:
        """`run` is a job's ID or an output folder, and None is this run."""
        if not self._job_id:
            return str(layout.local_store(Path(run).resolve() if run else self._output_dir))
        root = f"s3://{self._bucket}/{os.environ['DEADLINE_JA_ROOT_PREFIX'].strip('/')}"
        return f"{root}/{layout.STORE_FOLDER}/{run or self._job_id}"

    def _work(self, scratch: Path) -> int:
        settings = Settings.of(self._parameters, self._program)
        sweep = read_sweep(settings.sweep_file)
        ledger = patiently(lambda: self._open_ledger(settings), what="the start")
        self._account |= {
            "command": "" if settings.is_own_program else shlex.join(settings.command),
            "has_details": settings.is_own_program,
            "sweep": asdict(sweep),
            "stores": [store.address for store in ledger.stores],
            "stamp": ledger.stamp(),
        }
        trials = patiently(
            lambda: self._open_trials(ledger, sweep.trials, settings), what="the start"
        )
        if not trials:
            say("Nothing is left to run: every trial has finished.")
            return 0

        limits, gpus = Limits.here(), self._find_gpus(settings)
        say(_describe(limits, gpus))
        packer, need = fit(settings, limits, gpus)
        workshop = prepare(
            settings, scratch=scratch, session=self._session, is_on_farm=bool(self._job_id)
        )
        if settings.max_hours:
            started_at = patiently(ledger.started_at, what="the start")
            self._halt.after(started_at + settings.max_hours * 3600 - time.time(), Reason.MAX_HOURS)
        bench = Bench(
            settings=settings,
            workshop=workshop,
            limits=limits,
            gpus=gpus,
            sampler=Sampler(limits, gpus),
            halt=self._halt,
            scratch=scratch,
            is_on_farm=bool(self._job_id),
        )
        scheduler = Scheduler(
            bench,
            packer,
            need,
            trials=trials,
            claim=lambda trial: settings.workers == 1 or ledger.claim(trial.name, self._worker),
            begin=lambda trial: TrialRun(bench, ledger, trial, output_dir=self._output_dir),
        )
        self._halt.listen()
        with bench.sampler.running():
            scheduler.run()
        if error := scheduler.wait_for_uploads():
            say(f"Some work couldn't be stored, so a later run can't continue from it: {error}")
        self._account |= {"records": scheduler.records, "usage": bench.sampler.account()}
        self._account["out_of_time"] = self._halt.reason is Reason.MAX_HOURS
        if self._halt.reason is Reason.SIGNAL:
            return TERMINATED
        if self._halt.reason is Reason.TASK_LIMIT and scheduler.is_unfinished:
            say("openjd_fail: Stopped ahead of the five-day limit. The task's retry continues.")
            return TRY_AGAIN
        return 0

    def _open_ledger(self, settings: Settings) -> Ledger:
        earlier = self._store_address(settings.resume) if settings.resume else None
        stores = open_run(open_store(self._store_address(None)), earlier, resume=settings.resume)
        words = (
            list(map(_portable, settings.command)) if settings.is_own_program else settings.command
        )
        work = json.dumps([words, settings.variables, settings.ranks])
        fingerprint = hashlib.sha256(work.encode()).hexdigest()[:16]
        return Ledger(stores, run_id=self._run_id, fingerprint=fingerprint)

    def _open_trials(self, ledger: Ledger, trials: list[Trial], settings: Settings) -> list[Trial]:
        """Those that haven't finished, with the ones that this task had already taken first."""
        finished = ledger.finished({trial.key for trial in trials})
        ledger.find_checkpoints()
        trials = [trial for trial in trials if trial.key not in finished]
        if finished and trials:
            say(f"{len(finished):,} of the trials have already finished.")
        names = {trial.name for trial in trials}
        own = ledger.own_claims(names, self._worker) if settings.workers > 1 else set()
        return sorted(trials, key=lambda trial: trial.name not in own)

    def _find_gpus(self, settings: Settings) -> Gpus:
        visible = (os.environ | settings.variables).get("CUDA_VISIBLE_DEVICES")
        return Gpus("" if settings.device == "cpu" else visible)


def _portable(argument: str) -> str:
    """A path differs from worker to worker. What matters is what a parameter's file holds."""
    name, equals, value = argument.partition("=")
    if not Path(value or name).is_absolute():
        return argument
    is_small_file = equals and Path(value).is_file() and Path(value).stat().st_size < 2**20
    return hashlib.sha256(Path(value).read_bytes()).hexdigest() if is_small_file else ""


def _describe(limits: Limits, gpus: Gpus) -> str:
    cards = [
        card.name + ("" if card.free_mib is None else f" ({size_text(card.free_mib << 20)} free)")
        for card in gpus.cards
    ]
    parts = [f"{limits.cores:g} cores", f"{size_text(limits.ram_bytes)} of RAM"]
    problem = f" ({gpus.problem})" if gpus.problem else ""
    return f"Host: {', '.join([*parts, *(cards or ['no GPU'])])}{problem}."
