"""How soon two nodes meet, against plain torchrun, and how full a sweep keeps a mixed lab."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.runtime import s3_variables
from tests.cuda_farm.worker.jobs import Job
from tests.namespaces import two_machines
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.flaky import FlakyDoor
from tests.rehearsal.worker.fake_nvml import fake_gpus

ROUNDS = 5
MEETS = """
import torch, torch.distributed as dist
dist.init_process_group("gloo"); dist.all_reduce(torch.ones(1))
(SHARED / "met").touch(); dist.destroy_process_group()
"""
LAB = [["12288 ok small"]] * 7 + [["49140 ok large"] * 2]
SLOTS, TRIALS = 7 * 2 + 2 * 10, 170
# Each trial notes its start and its end, 20 to 30 seconds apart.
TRIAL = 'start=$(date +%s.%N); sleep $((20 + $2 % 11)); echo $start $(date +%s.%N) > "$SHARED/$2"'


def meeting_seconds(folder: Path, machines: list[list[str]], env: dict[str, str] | None) -> float:
    """With no `env`, under plain torchrun. The first node has long been waiting for the last."""
    folder, env = folder / uuid.uuid4().hex, env and env | {"DEADLINE_JOB_ID": uuid.uuid4().hex}
    jobs = [Job(folder / str(n), MEETS, env=env, Nodes=2, Workers=2) for n in (0, 1)]
    processes = []
    for node, (job, prefix) in enumerate(zip(jobs, machines, strict=True)):
        job.prefix, job.env["SHARED"] = prefix, str(jobs[0].shared)
        time.sleep(6 * node)
        started = time.time()
        if env:
            processes.append(job.start(worker=node + 1))
            continue
        options = ["--nnodes=2", f"--node-rank={node}", "--master-addr=10.77.0.1", "train.py"]
        plain = {"GLOO_SOCKET_IFNAME": "eth0", "OUTPUT_DIR": ".", "CHECKPOINT_DIR": "."}
        command = [*prefix, sys.executable, "-m", "torch.distributed.run", *options]
        processes.append(
            subprocess.Popen(command, cwd=job.code, env=job.env | plain, stderr=subprocess.DEVNULL)
        )
    for process in processes:
        process.communicate()
    return float((jobs[0].shared / "met").stat().st_mtime - started)


def filled_share(folder: Path, env: dict[str, str]) -> float:
    """Of the slots' time, from the first trial's start until the last one's."""
    options: dict[str, object]
    options = {"GpuMemoryPerTrialGiB": 4.5, "CoresPerTrial": 0.01, "RamPerTrialGiB": 0.01}
    options |= {"Workers": len(LAB), "sweep": f"grid: {{n: {list(range(TRIALS))}}}"}
    jobs = []
    for n, cards in enumerate(LAB):
        own = {"CUDA_FARM_MACHINE": f"m{n}", "SHARED": str(folder / "0/shared")}
        own |= fake_gpus(folder / f"nvml{n}", *cards)
        jobs.append(Job(folder / str(n), "", env=env | own, Command="bash trial.sh", **options))
        (jobs[-1].code / "trial.sh").write_text(TRIAL)
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(lambda job, n: job.wait(job.start(worker=n)), jobs, itertools.count(1)))
    spans = [tuple(map(float, path.read_text().split())) for path in jobs[0].shared.iterdir()]
    assert len(spans) == TRIALS
    first, last = min(spans)[0], max(spans)[0]
    return sum(min(end, last) - start for start, end in spans) / (SLOTS * (last - first))


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        Cloud(Path(name)) as cloud,
        FlakyDoor(cloud.aws) as door,
        two_machines(urlsplit(door.url).port) as machines,
    ):
        folder, env = Path(name), s3_variables(cloud) | {"AWS_ENDPOINT_URL": door.url}
        rounds = [
            [meeting_seconds(folder, machines, e) for e in (None, env)] for _ in range(ROUNDS)
        ]
        plain, ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"To the first collective: torchrun {plain:.1f} s, ours {ours:.1f} s", flush=True)
        share = filled_share(folder / "lab", env | {"DEADLINE_JOB_ID": "job-lab"})
        print(f"{TRIALS} trials on {SLOTS} slots: {share:.1%} filled")


if __name__ == "__main__":
    main()
