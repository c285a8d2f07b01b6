"""What is run on the test farm: questions for its worker, and each bundle that needs no input."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tests.job_bundles.gsplat_pipeline.captures import write_capture
from tests.projects import commit
from tests.rehearsal.worker.own_machine import credential_process, own_hosts

ON_THE_GPU = """\
import json, os, torch
total = torch.compile(lambda x: (x + 0).sum())(torch.arange(1000, device="cuda")).item()
json.dump({"total": total}, open(os.environ["OUTPUT_DIR"] + "/metrics.json", "w"))
"""
IN_AN_IMAGE = """\
import ctypes, json, os
count, driver = ctypes.c_int(), ctypes.CDLL("libcuda.so.1")
assert not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count))
json.dump({"gpus": count.value}, open(os.environ["OUTPUT_DIR"] + "/metrics.json", "w"))
"""
MEASURES_ITS_DATA = """\
import json, os
size = os.path.getsize(os.environ["DATA_DIR"] + "/large.bin")
json.dump({"bytes": size}, open(os.environ["OUTPUT_DIR"] + "/metrics.json", "w"))
"""
PYTHON_ALONE = "-p CondaPackages=python=3.12 -p Device=cpu"
DATA_BYTES = 10 * 2**20
PROJECT = '[project]\nname = "check"\nversion = "1"\ndependencies = ["torch", "numpy"]\n'
SAVES_SLOWLY = """\
import json, os, pathlib, signal, sys, time
state = pathlib.Path(os.environ["CHECKPOINT_DIR"], "state")
if state.exists():
    json.dump({"restored": 1}, open(os.environ["OUTPUT_DIR"] + "/metrics.json", "w"))
    sys.exit()
def save(*_):
    time.sleep(3)
    state.write_text("saved")
    print("Saved on SIGTERM.")
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("Ready to be cancelled.")
time.sleep(300)
"""


@dataclass(frozen=True)
class Check:
    name: str
    command: str  # after `cuda-farm`
    least: dict = field(default_factory=dict)  # metrics, which a job that only exits 0 may lack

    def run(self, farm, *, minutes, note):
        """Returns why it failed, or nothing. `note` takes what the job has found out."""

        def on_line(line):
            if line.startswith("Answer: "):
                note(line.removeprefix("Answer: "))

        output = farm.folder / self.name.lower().replace(" ", "-")
        arguments = [*shlex.split(self.command), *(["--output", str(output)] if self.least else [])]
        return farm.command(*arguments, minutes=minutes, on_line=on_line) or self.shortfall(output)

    def shortfall(self, output):
        metrics = json.loads((output / "summary.json").read_text())["metrics"] if self.least else {}
        return ", ".join(
            f"{name} is {metrics.get(name)}, below {least}"
            for name, least in self.least.items()
            if not metrics.get(name, least - 1) >= least
        )


class Cancellation(Check):
    """Cancels the job once its program runs, and then resumes it to see what was stored."""

    def run(self, farm, *, minutes, note):
        lines = []

        def on_line(line):
            lines.append(line)
            if line == "Ready to be cancelled.":
                farm.cancel_jobs()

        ending = farm.command(*shlex.split(self.command), minutes=minutes, on_line=on_line)
        if "Saved on SIGTERM." not in lines:
            return f"The program got no SIGTERM, or no time to save. {ending}"
        job_id = re.search("job-[0-9a-f]{32}", " ".join(lines))[0]
        resumed = Check(self.name, f"{self.command} --resume {job_id}", self.least)
        return resumed.run(farm, minutes=minutes, note=note)


class OwnMachine(Check):
    """This computer joins for one job, from a temporary folder, with no root and no service."""

    def run(self, farm, *, minutes, note):
        with (farm.folder / "farm.yaml").open("a") as file:
            file.write("  lab: {market: on-premises, gpus: []}\n")
        for command in ("up", "machine add here --fleet lab"):
            if problem := farm.command(*command.split(), minutes=minutes):
                return problem
        key = farm.folder / "here.key"
        kept = ("AWS_ENDPOINT_URL", "AWS_CA_BUNDLE", "AWS_DISABLE_HOST_PREFIX_INJECTION")
        env = {name: value for name, value in os.environ.items() if name.startswith(kept)}
        [start] = own_hosts(key, [], False, env)
        with tempfile.TemporaryDirectory(dir="/tmp") as home, closing(start(Path(home))):
            problem = super().run(farm, minutes=minutes, note=note)
            shutil.copy(Path(home, "agent.log"), farm.folder)
            problem = problem or farm.command("machine", "remove", "here", minutes=minutes)
        asked = subprocess.run(credential_process(key), env=env, capture_output=True)
        return problem or ("" if asked.returncode else "Its revoked certificate still works.")


def question(name, function):
    return Check(name, f"run ./questions -p Question={function} -p CondaRefreshMinutes=600")


CHECKS = (
    Check("GPU test", "run gpu_test"),
    question("Conda environment", "entered"),
    question("Its reuse", "reused"),
    question("Folder and hash", "folder_and_hash"),
    question("Job user", "user"),
    question("Whole card", "whole_card"),
    question("Overcommit", "overcommit"),
    Check(
        "Large input",
        f"run code/measures.py --workdir code --data data {PYTHON_ALONE}",
        {"bytes": DATA_BYTES},
    ),
    Cancellation(
        "Cancellation",
        f"run code/saves.py --workdir code {PYTHON_ALONE}",
        {"restored": 1},
    ),
    Check("Package build", "build cuda-hello"),
    Check("Its kernel", "run run_script -p CondaPackages=cuda-hello -p Command=cuda-hello"),
    Check("A PyTorch script", "run code/on_the_gpu.py --workdir code", {"total": 499_500}),
    Check("Its own PyTorch", "run project/on_the_gpu.py --workdir project", {"total": 499_500}),
    Check(
        "Container image",
        "run code/in_an_image.py --workdir code --image python:3.12-slim",
        {"gpus": 1},
    ),
    Check("RL training", "run rl_training -p Timesteps=3e4", {"mean_reward": 100}),
    Check(
        "Gaussian splat",
        "run gsplat_pipeline -p InputVideoFile=walk.mp4 -p MaxNumIterations=2000 -p MaxSplats=5e4",
        {"registered_images": 10, "psnr": 20},
    ),
    # Last, since jobs prefer an own machine from here on.
    OwnMachine(
        "Own machine", "run run_script -p Command=true -p CondaPackages= --fleet lab --gpus 0"
    ),
)


def write_inputs(folder):
    # Each is a repository, or the checkout around the folder would be its project.
    scripts = {"on_the_gpu.py": ON_THE_GPU}
    commit(folder / "project", scripts | {"pyproject.toml": PROJECT})
    scripts |= {"in_an_image.py": IN_AN_IMAGE, "saves.py": SAVES_SLOWLY}
    commit(folder / "code", scripts | {"measures.py": MEASURES_ITS_DATA})
    (folder / "data").mkdir()
    (folder / "data/large.bin").write_bytes(bytes(DATA_BYTES))
    shutil.copytree(Path(__file__).with_name("questions"), folder / "questions")
    write_capture(folder / "walk.mp4")
