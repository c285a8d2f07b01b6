"""What snapshots cost in a project with very many files: restoring them, and watching them."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.runtime import ARCHIVE
from cuda_farm.core.start_up import collect_garbage_rarely
from cuda_farm.store.run import Run
from cuda_farm.store.trial_writer import TrialWriter
from cuda_farm.worker.checkpoints.keeper import SnapshotKeeper
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.environments.work_folders import WorkFolder

ROUNDS, WATCHED_SECONDS = 7, 180
WRITES_MANY = """
import os, pathlib
for number in range(10_000):
    (folder := pathlib.Path("results", str(number // 100))).mkdir(parents=True, exist_ok=True)
    (folder / f"{number}.json").write_bytes(os.urandom(1000))
"""
TRAINS = """
import pathlib, sys, time
pathlib.Path(sys.argv[1]).touch()
pathlib.Path("checkpoints").mkdir()
for step in range(10**6):
    with open("metrics.csv", "a") as log:
        print(f"{step},{1 / (step + 1)}" if step else "step,loss", file=log)
    if step % 10 == 0:
        pathlib.Path("checkpoints/model.pt").write_text(f"{step:10}" * 10_000)
    time.sleep(1)
"""


def start(folder: Path, program: str, *arguments: object) -> "subprocess.Popen[bytes]":
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code/train.py").write_text(program)
    command = " ".join(map(str, ["python", "train.py", *arguments]))
    places = [f"CodeDir={folder / 'code'}", f"OutputDir={folder / 'out'}", f"Session={folder}"]
    return subprocess.Popen(
        [sys.executable, str(ARCHIVE), "run", *places, f"Command={command}"],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")},
    )


def seconds_to_restore(folder: Path, into: Path) -> float:
    """From opening the store until the program could start."""
    folders = TrialFolders(into / "trial")
    folders.work = WorkFolder(folder / "code", into / "work")
    started = time.perf_counter()
    run = Run.in_folder(folder / "out")
    assert run
    assert SnapshotKeeper(TrialWriter(run, "main"), folders, is_own_program=False).restore()
    seconds = time.perf_counter() - started
    assert sum(len(files) for *_, files in os.walk(folders.work.cwd / "results")) == 10_000
    return seconds


def seconds_to_copy(folder: Path, into: Path) -> float:
    started = time.perf_counter()
    subprocess.run(["cp", "-a", folder / "out/trials/main/results", into], check=True)
    return time.perf_counter() - started


def restoring(folder: Path) -> None:
    collect_garbage_rarely()  # as the runtime does
    assert start(folder, WRITES_MANY).wait() == 0
    own, peer = [], []
    for number in range(ROUNDS):
        own.append(seconds_to_restore(folder, folder / f"own-{number}"))
        peer.append(seconds_to_copy(folder, folder / f"peer-{number}"))
    ours, theirs = statistics.median(own), statistics.median(peer)
    print(f"Restoring 10,000 files: cp -a {theirs:.2f} s, ours {ours:.2f} s,", end=" ")
    print(f"{ours / theirs:.2f}x (target 1.5x)")


def watching(folder: Path, files: int) -> None:
    for number in range(files):
        (parent := folder / "code/images" / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (parent / f"{number}.jpg").touch()
    with start(folder, TRAINS, started := folder / "started") as task:
        while not started.exists():
            time.sleep(0.1)
        before = sum(psutil.Process(task.pid).cpu_times()[:2])
        time.sleep(WATCHED_SECONDS)
        share = (sum(psutil.Process(task.pid).cpu_times()[:2]) - before) / WATCHED_SECONDS
        task.terminate()
    print(f"Watching a project of {files:,} files: {share:.1%} of a core (target 3%)")


def main() -> None:
    for measure in (restoring, lambda f: watching(f, 100), lambda f: watching(f, 100_000)):
        folder = Path(tempfile.mkdtemp(dir="/var/tmp"))
        try:
            measure(folder)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
