"""Runs the runtime's archive as a job's steps do, without the cost of the clients around it."""

import json
import os
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import psutil

from tests.rehearsal import forks

ARCHIVE = Path(__file__).parents[3] / "job_bundles/run_script/worker.pyz"
PRELUDE = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path
OUT, CKPT = Path(os.environ["OUTPUT_DIR"]), Path(os.environ["CHECKPOINT_DIR"])
SHARED, ARGS = Path(os.environ["SHARED"]), dict(zip(sys.argv[1::2], sys.argv[2::2]))
def tell(**facts): (OUT / "facts.json").write_text(json.dumps(facts))
def metrics(**numbers): (OUT / "metrics.json").write_text(json.dumps(numbers))
def await_file(name):
    while not (SHARED / name).exists(): time.sleep(0.02)
def card(): return int(os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0])
def use_gpu(mib, percent):
    Path(os.environ["FAKE_NVML"], f"{card()}-{os.getpid()}").write_text(f"{mib} {percent}")
"""


class Job:
    """`script` may use the names in PRELUDE. `shared` is a folder that it and the test both see."""

    def __init__(self, folder, script, *, env=None, sweep=None, **parameters):
        self.folder, self.code, self.shared = folder, folder / "my code", folder / "shared"
        for path in (self.code, self.shared):
            path.mkdir(parents=True, exist_ok=True)
        (self.code / "train.py").write_text(PRELUDE + textwrap.dedent(script))
        self.output, self.session = folder / "résultats", folder / f"session-{uuid.uuid4().hex}"
        self.parameters = {"CodeDir": self.code, "Command": "python train.py"} | parameters
        if sweep:
            self.parameters["SweepFile"] = folder / "sweep.yaml"
            self.parameters["SweepFile"].write_text(sweep)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.endswith(("_NUM_THREADS", "DISPLAY")) and name != "CUDA_VISIBLE_DEVICES"
        }
        self.env = inherited | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "CUDA_FARM_SCRATCH": str(folder / "scratch"),
            "CUDA_FARM_IDLE_SECONDS": "2",
            "SHARED": str(self.shared),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        self.env |= env or {}
        self.log, self.program = "", []
        self.python = sys.executable  # the runtime's, which a local run's program gets too
        self.prefix = ()  # a command that starts the runtime

    def start(self, worker=1, **options):
        self.session.mkdir(exist_ok=True)
        where = {"OutputDir": self.output, "Session": self.session, "Worker": worker}
        arguments = [f"{name}={value}" for name, value in (where | self.parameters).items()]
        return self._start("run", *arguments, "--", *self.program, **options)

    def wait(self, process, *, expect=0):
        try:
            output, _ = process.communicate(timeout=150)
        finally:
            process.kill()
        self.log += output
        assert process.returncode == expect, output
        return output

    def report(self):
        self.wait(self._start("report", self.output))
        self.summary = json.loads((self.output / "summary.json").read_text())
        self.trials = {trial["name"]: trial for trial in self.summary["trials"]}
        has_failed = self.summary["status"] in ("failed", "diverged")
        self.wait(self._start("check", self.output), expect=has_failed)
        return self

    def run(self, **options):
        self.wait(self.start(**options))
        return self.report()

    def resumed(self, **parameters):
        """Makes this a new local run, which continues in the same folder."""
        self.session = self.folder / f"session-{uuid.uuid4().hex}"
        self.parameters |= {"Resume": self.output} | parameters
        self.log = ""
        return self

    def file(self, name, trial="main"):
        return self.output / "trials" / trial / name

    def facts(self, trial="main"):
        return json.loads(self.file("facts.json", trial).read_text())

    @property
    def verdicts(self):
        return {finding["code"]: finding for finding in self.summary["verdict"]}

    def await_file(self, name):
        deadline = time.monotonic() + 90
        while not (found := list(self.shared.glob(name))):
            assert time.monotonic() < deadline, f"{name} never came"
            time.sleep(0.02)
        return found

    def processes(self):
        """All that are alive and came from this job."""
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline", "status"])
            if process.info["status"] != psutil.STATUS_ZOMBIE
            and str(self.shared)
            in [(process.info["environ"] or {}).get("SHARED"), *(process.info["cmdline"] or [])]
        ]

    def _start(self, *arguments, **options):
        return forks.popen(
            [*self.prefix, self.python, ARCHIVE, *arguments],
            preload=None if self.prefix or self.python != sys.executable else ("runtime", ARCHIVE),
            env=self.env,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
