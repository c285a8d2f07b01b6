"""Interrupts one run again and again, and checks what each resume finds."""

import json
import random
import shlex
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from cuda_farm.store.run import Run
from tests.cuda_farm.worker.jobs import Job
from tests.interruptions.saver import FIRST_SAVE_SECONDS
from tests.rehearsal.processes import wait_for

BLOWS = ("SIGTERM", "SIGKILL of the runtime", "SIGKILL of everything")
INTERVAL_SECONDS = 0.5
# What a kill may lose beyond one interval.
SLACK_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Outcome:
    style: str
    blow: str
    found: int | None  # None if it was torn
    finished: int  # the last step that had been saved
    seconds_lost: float  # from the end of the first save that was lost to the blow
    processes_left: int
    is_in_first_save: bool = False
    restart: dict | None = None  # as the run's history tells it

    @property
    def fault(self):
        if self.found is None:
            return "torn"
        if self.blow == "SIGTERM" and self.found < self.finished:
            return "lost a finished save"
        if self.seconds_lost > INTERVAL_SECONDS + SLACK_SECONDS:
            return "lost too much"
        if not self.restart:
            return "restarted unsaid"
        if self.restart["continued"] not in (None, self.found > 0):
            return "restart misreported"
        return "left a process" if self.processes_left else None


def interrupt(folder, style, blows, *, seed, own_folder="", in_first_save=False):
    """Returns an outcome for each blow.

    The first comes once the program has saved twice, or else in the middle of its first save.
    """
    chance = random.Random(f"{style} {seed}")
    pause = str(chance.choice([0.3, 0.7, 1.3]))
    command = shlex.join(["python", "saver.py", style, pause, own_folder])
    job = Job(folder, "", Command=command, CheckpointSeconds=INTERVAL_SECONDS)
    shutil.copy(Path(__file__).with_name("saver.py"), job.code)
    process, outcomes = job.start(), []
    try:
        wait_for(lambda: len(_events(job)) > (1 if in_first_save else 3), what="its saves")
        time.sleep(0 if in_first_save else 2)
        for blow in blows:
            is_first = in_first_save and not outcomes
            time.sleep(chance.uniform(0, FIRST_SAVE_SECONDS[style] if is_first else 2.5))
            struck_at = time.time()
            strike(process, blow)
            job.wait(process, expect=143 if blow == "SIGTERM" else -9)
            with suppress(AssertionError, TimeoutError):
                wait_for(lambda: not job.processes(), what="its processes to go", seconds=10)
            left, saves = len(job.processes()), [e for e in _events(job) if "saved" in e]
            (job.shared / "events").unlink()
            process = job.resumed().start()
            found = _found_by(job, process)
            lost = [save["at"] for save in saves if save["saved"] > (found or 0)]
            outcome = Outcome(
                style=style,
                blow=blow,
                found=found,
                finished=saves[-1]["saved"] if saves else 0,
                seconds_lost=max(0, struck_at - lost[0]) if lost else 0,
                processes_left=left,
                is_in_first_save=is_first and not any(s["at"] < struck_at for s in saves),
            )
            outcomes.append(outcome)
            if found is None:
                return outcomes
        time.sleep(3 * INTERVAL_SECONDS)
    finally:
        process.kill()
        process.communicate()
    restarts = Run.in_folder(job.output).latest_starts("main")["restarts"]
    if len(restarts) != len(outcomes):
        return outcomes
    return [replace(each, restart=told) for each, told in zip(outcomes, restarts, strict=True)]


def _found_by(job, process):
    wait_for(lambda: _events(job) or process.poll() is not None, what="the resume")
    assert _events(job), process.communicate()[0]
    return _events(job)[0]["found"]


def _events(job):
    with suppress(FileNotFoundError):
        lines = (job.shared / "events").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]
    return []


def strike(process, blow):
    if blow != "SIGKILL of everything":
        process.send_signal(signal.SIGTERM if blow == "SIGTERM" else signal.SIGKILL)
        return
    runtime = psutil.Process(process.pid)
    family = [runtime, *runtime.children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
