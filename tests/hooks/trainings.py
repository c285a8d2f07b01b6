"""Runs an ordinary training script under the runtime, and interrupts it.

A script prints `step N` after each step, and `weights HASH` at its end.
"""

import random
import re
import shutil
import threading
import time
from pathlib import Path

from tests.cuda_farm.worker.jobs import Job
from tests.interruptions.chain import strike
from tests.rehearsal.processes import wait_for

SCRIPTS = Path(__file__).with_name("scripts")
FRAMEWORKS = Path(__file__).parents[2] / ".venv/frameworks"
WAIT_SECONDS = 300


def training_job(folder, script, arguments="", *, versions="newest", env=None, **parameters):
    """`script` is a name in scripts/, or a path. `versions` names a file of requirements/."""
    env = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"} | (env or {})
    defaults = {"Command": f"python {Path(script).name} {arguments}", "CheckpointSeconds": 0.5}
    job = Job(folder, "", env=env, **defaults | parameters)
    job.python = FRAMEWORKS / versions / "bin/python"
    job.env["PATH"] = f"{job.python.parent}:{job.env['PATH']}"
    shutil.copy(SCRIPTS / script, job.code)
    return job


class Start:
    """One start of a job, whose log is read as it comes."""

    def __init__(self, job):
        self.job, self.process, self.lines = job, job.start(), []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.wait()
        self.process.stdout.close()

    @property
    def log(self):
        return "".join(line for _, line in self.lines)

    def steps(self, words="", *, before=float("inf")):
        found = (
            re.search(rf"{words}\bstep (\d+)$", line) for at, line in self.lines if at < before
        )
        return [int(match[1]) for match in found if match]

    def until(self, condition, what):
        wait_for(
            lambda: condition() or not self._reader.is_alive(), what=what, seconds=WAIT_SECONDS
        )
        assert self.process.poll() is None, self.log

    def strike(self, blow):
        strike(self.process, blow)
        assert self.wait() == (143 if blow == "SIGTERM" else -9), self.log
        wait_for(lambda: not self.job.processes(), what="its processes to go", seconds=10)

    def wait(self):
        code = self.process.wait(WAIT_SECONDS)
        self._reader.join(30)
        return code

    def _read(self):
        for line in self.process.stdout:
            self.lines.append((time.monotonic(), line))


def interrupt(job, blow, *, after_steps):
    """Starts it, strikes it once this start has made so many steps, and readies its resume.

    A kill first waits for a new save to be stored, so that there is one to continue from.
    """
    before = stored_hook_saves(job)
    with Start(job) as start:
        start.until(lambda: len(start.steps()) >= after_steps, f"{after_steps} steps")
        if blow != "SIGTERM":
            start.until(lambda: stored_hook_saves(job) - before, "a stored save")
        start.strike(blow)
    job.resumed()
    return start


def finish(job):
    with Start(job) as start:
        assert start.wait() == 0, start.log
    assert job.report().summary["status"] == "succeeded", start.log
    return start


def weights(log):
    found = re.findall(r"weights (\w+)", log)
    assert found, log
    return sorted(found)


def stored_hook_saves(job):
    states = (path.read_text() for path in job.output.glob(".cuda-farm/*/trials/[!.]*"))
    return {name for state in states for name in re.findall(r"auto-resume/saves/[^/]+", state)}


def model_of(seed, steps=40):
    """What toy.py learns, if nothing interrupts it."""
    chance, model = random.Random(seed), 0.0
    for _ in range(steps):
        model = model / 2 + chance.random()
    return model
