"""What `ls` and `get` cost, read from the emulator's S3 as a client reads a job's store."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.runtime import ARCHIVE, SAVE, s3_variables, sweep_of
from cuda_farm.jobs.events import ignore
from cuda_farm.jobs.history.delivery import Delivery, bare_plan
from cuda_farm.jobs.history.fetched import FetchedFiles
from cuda_farm.report.stored import StoredTrials
from cuda_farm.store.run import Run
from cuda_farm.store.s3_store import S3Store
from tests.rehearsal.cloud import Cloud

ROUNDS = 3


def store_run(folder: Path, env: dict[str, str], job_id: str, **parameters: object) -> None:
    parameters |= {"CodeDir": folder / "code", "OutputDir": folder / job_id, "Session": folder}
    command = [sys.executable, str(ARCHIVE), "run", *(f"{k}={v}" for k, v in parameters.items())]
    env = dict(os.environ) | env | {"DEADLINE_JOB_ID": job_id}
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    shutil.rmtree(folder / job_id)


def stored_trials(s3: Any, job_id: str) -> StoredTrials:
    run = Run.open(S3Store.of_queue("benchmark", "Root", s3), job_id)
    assert run
    return StoredTrials(run, run.plan() or bare_plan(job_id, ""))


def delivery(s3: Any, job_id: str) -> Delivery:
    return Delivery(partial(stored_trials, s3, job_id), {})


def cost(action: Callable[[Path], object]) -> tuple[float, float]:
    """Seconds, and the MiB by which this process grew."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.1):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=sample).start()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        start = time.perf_counter()
        action(Path(folder))
        seconds = time.perf_counter() - start
    done.set()
    return seconds, (max(sizes) - sizes[0]) / 2**20


def medians(*actions: Callable[[Path], object]) -> list[tuple[float, float]]:
    rounds = [[cost(action) for action in actions] for _ in range(ROUNDS)]
    return [
        (statistics.median(seconds for seconds, _ in each), max(mib for _, mib in each))
        for each in zip(*rounds, strict=True)
    ]


def measure(folder: Path, s3: Any, env: dict[str, str]) -> None:
    for count in (100, 1000):
        store_run(
            folder, env, f"s{count}", Command="true", SweepFile=sweep_of(folder / "code", count)
        )

    def listing(job_id: str, _: Path) -> None:
        assert delivery(s3, job_id).files()

    (few, _), (many, _) = medians(partial(listing, "s100"), partial(listing, "s1000"))
    print(f"ls: 100 trials in {few:.2f} s, 1,000 in {many:.2f} s, {many / few:.1f}x (target 11x)")

    (folder / "code/save.py").write_text(SAVE)
    store_run(folder, env, "large", Command="python save.py 2048")
    blobs = s3.list_objects_v2(Bucket="benchmark", Prefix="Root/Checkpoints/large/blobs/")
    key = max(blobs["Contents"], key=lambda item: item["Size"])["Key"]

    def get(into: Path) -> None:
        with FetchedFiles.at(into, "large") as fetched:
            delivery(s3, "large").fetch(fetched, (), ignore, is_final=lambda _: True)

    (peer, _), (own, mib) = medians(
        lambda to: s3.download_file("benchmark", key, str(to / "f")), get
    )
    print(
        f"get of 2 GiB: boto3 {peer:.1f} s, ours {own:.1f} s, {own / peer:.2f}x (target 1.3x);",
        end=" ",
    )
    print(f"it grew by {mib:.0f} MiB")


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, Cloud(Path(name)) as cloud:
        os.environ["XDG_CONFIG_HOME"] = name
        Path(name, "code").mkdir()
        measure(Path(name), cloud.client("s3"), s3_variables(cloud))


if __name__ == "__main__":
    main()
