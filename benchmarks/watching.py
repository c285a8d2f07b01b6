"""What the watchdog and the polling cost, and how soon `stack` and `exec` answer.

Usage: python -m benchmarks.watching [SECONDS]. S3 and the farm are the rehearsal cloud's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.runtime import s3_variables
from cuda_farm.core.aws import client
from cuda_farm.core.limits import Limits
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.store.run import Run
from cuda_farm.store.s3_store import S3Store
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.execution.halt import Halt
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.execution.stopping import kill_tree
from cuda_farm.worker.execution.usage import Footprint, Sampler, Use
from cuda_farm.worker.watching.client_requests import Desk, OnShow
from cuda_farm.worker.watching.idle_profile import IdleProfile
from cuda_farm.worker.watching.spending import Spending
from cuda_farm.worker.watching.stacks import StackReader
from cuda_farm.worker.watching.trial_watch import TrialWatch, WatchSettings
from tests.farms import deploy
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import Workstation

# S3 Standard in us-east-1, for 1,000 requests.
USD_TO_READ, USD_TO_WRITE_OR_LIST = 0.0004, 0.005
# It is silent, so that the watchdog has to read every sign.
PROGRAM = "import multiprocessing, time\nwith multiprocessing.Pool(8): time.sleep(9999)"
TIMES = 9
MEASURE = "from benchmarks.watching import *; cost(Path(sys.argv[1]), float(sys.argv[2]))"


def cost(folder: Path, seconds: float) -> None:
    requests: Counter[str] = Counter()
    client("s3").meta.events.register(
        "before-call.s3", lambda model, **_: requests.update([model.name])
    )
    run = Run.create(S3Store.of_queue("benchmark", "Root"), {"run": "job-1", "command": ""})
    (folders := TrialFolders(folder / "trial")).clear()
    for number in range(1000):
        (folders.output / f"{number}.txt").touch()
    tree = ProcessTree([sys.executable, "-c", PROGRAM], env=os.environ, cwd=folder)
    reader, footprint = StackReader(folder), Footprint()
    watch = TrialWatch(WatchSettings(reader=reader), tree, folders, footprint, printed=int)
    shown = OnShow(vitals=watch.vitals, beside=NotImplemented, reader=reader, secrets=[], tree=tree)
    desk = Desk(run, folder, worker=1, key="00", is_on_farm=True)
    spec = RunSpec(max_cost=20, usd_per_hour=1)
    spending = Spending(run, spec, folder, Halt(folder), may_stop=True)

    def share_of_a_core() -> float:
        time.sleep(30)  # a task reports more often at first
        requests.clear()
        start = sum(os.times()[:4])
        time.sleep(seconds)
        return (sum(os.times()[:4]) - start) / seconds

    try:
        with spending.counting(), desk.open(), desk.showing("main", shown), watch.running():
            own, hourly = share_of_a_core(), {n: c * 3600 / seconds for n, c in requests.items()}
        sampler = Sampler(Limits.here(), Gpus(""))
        with sampler.running(), sampler.watching(tree, [], footprint):
            peer = share_of_a_core()
    finally:
        kill_tree(tree)
    prices = (
        c * (USD_TO_READ if n == "GetObject" else USD_TO_WRITE_OR_LIST) for n, c in hourly.items()
    )
    print(f"Watching: {own:.2%} of a core. The sampler: {peer:.2%}, so {own / peer:.2f}x.")
    print(f"Requests an hour: {hourly}, ${sum(prices) / 1000:.4f}")


def idle_profile(folder: Path, seconds: float) -> None:
    """Of a process whose GPU never works, so that it is sampled all the time."""
    program = "import torch\nwhile True: torch.nn.Linear(64, 64)(torch.ones(64)).sum().backward()"
    tree = ProcessTree([sys.executable, "-c", program], env=os.environ, cwd=folder)
    sampler, footprint = Sampler(Limits.here(), Gpus("")), Footprint()
    idle, start = IdleProfile(sampler, StackReader(folder), folder), sum(os.times()[:4])
    try:
        with sampler.watching(tree, [], footprint), idle.running():
            footprint.now = Use(gpu_percent=0, holds_gpu=True)
            time.sleep(seconds)
        share = (sum(os.times()[:4]) - start) / seconds
    finally:
        kill_tree(tree)
    print(f"The verdict's {idle.record()['samples']} stack samples took {share:.2%} of a core.")


def answers(cloud: Cloud, folder: Path) -> None:
    deploy(cloud, "fleets: {cuda: {}}")
    user = Workstation(folder / "user", cloud)
    (code := user.home / "code").mkdir()
    (code / "train.py").write_text(PROGRAM)
    job = user.json_of("run", code / "train.py", "-p", "CondaPackages=", "--detach")["id"]
    wait_for(lambda: (user.json_of("show", job)["vitals"] or {}).get("trials"), what="it", pause=2)
    taken: dict[tuple[str, ...], list[float]] = {("ls",): [], ("stack",): [], ("exec", "true"): []}
    for number in range(TIMES):
        for (command, *words), times in taken.items():
            time.sleep(3 * number / TIMES)  # so as to meet the worker's polling at each point
            start = time.perf_counter()
            user.cuda_farm(command, job, *words)
            times.append(time.perf_counter() - start)
    user.cuda_farm("cancel", job)
    peer = statistics.median(taken["ls",])
    for (command, *_), times in taken.items():
        median = statistics.median(times)
        print(f"{command}: median {median:.1f} s, at most {max(times):.1f} s, {median / peer:.1f}x")


def main(seconds: int = 180) -> None:
    with tempfile.TemporaryDirectory() as folder, Cloud(Path(folder)) as cloud:
        # In a process of its own, since the emulator's threads would count in this one.
        words = [sys.executable, "-c", MEASURE, folder, str(seconds)]
        subprocess.run(words, env=os.environ | s3_variables(cloud), check=True)
        answers(cloud, Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        idle_profile(Path(folder), seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
