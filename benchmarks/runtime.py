"""What the worker runtime costs, against running the same programs without it."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.rehearsal.aws import ADMIN
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.workstation import REPOSITORY

ARCHIVE = REPOSITORY / "job_bundles/run_script/worker.pyz"
SPIN = "import sys\nfor _ in range(int(sys.argv[1])): sum(range(10**6))"
SAVE = """\
import os, sys, time
with open(os.environ["CHECKPOINT_DIR"] + "/state", "wb") as file:
    for _ in range(int(sys.argv[1])): file.write(os.urandom(2**20))
time.sleep(5)
"""


def timed(*command: object, cwd: Path) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=cwd, check=True)
    return time.perf_counter() - start


def run_job(code: Path, env: dict[str, str], **parameters: object) -> tuple[float, float]:
    """The seconds of all three steps, and the peak MiB of the runtime's own processes."""
    seconds, peak = 0.0, 0
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        output = f"{folder}/out"
        parameters |= {"CodeDir": code, "OutputDir": output, "Session": folder}
        env = dict(os.environ) | env | {"DEADLINE_JOB_ID": Path(folder).name}
        run = ["run", *(f"{name}={value}" for name, value in parameters.items())]
        for step in (run, ["report", output], ["check", output]):
            start = time.perf_counter()
            process = psutil.Popen(
                [sys.executable, ARCHIVE, *step], env=env, stdout=subprocess.DEVNULL
            )
            while process.poll() is None:
                peak = max(peak, _own_memory(process))
                with suppress(psutil.TimeoutExpired):
                    process.wait(timeout=0.25)
            if process.returncode:
                raise RuntimeError(f"The step {step[0]} failed.")
            seconds += time.perf_counter() - start
    return seconds, peak / 2**20


def _own_memory(runtime: psutil.Process) -> int:
    with suppress(psutil.Error):
        helpers = [child for child in runtime.children() if "janitor" in child.cmdline()]
        return sum(process.memory_info().rss for process in (runtime, *helpers))
    return 0


def sweep_of(code: Path, trials: int) -> Path:
    (code / "sweep.yaml").write_text(f"grid: {{n: {list(range(trials))}}}")
    return code / "sweep.yaml"


def measure(code: Path, s3: dict[str, str]) -> None:
    (code / "spin.py").write_text(SPIN)
    (code / "save.py").write_text(SAVE)
    rounds_a_second = 200 / timed(sys.executable, "spin.py", 200, cwd=code)

    # The machine's speed drifts by more than the target, so the program times itself.
    rounds = int(60 * rounds_a_second)
    timer = f"bash -c 'TIMEFORMAT=%R; {{ time {sys.executable} spin.py {rounds}; }} 2> {code}/own'"
    for name, env in (("a folder", {}), ("S3", s3)):
        whole, mib = run_job(code, env, Command=timer)
        own = float((code / "own").read_text())
        print(f"One job, store in {name}: {own:.1f} s alone, {whole:.1f} s in all,", end=" ")
        print(f"{whole / own - 1:.1%} more (target 2%); {mib:.0f} MiB (target 143)")

    rounds = int(4 * rounds_a_second)
    serial = sum(timed(sys.executable, "spin.py", rounds, cwd=code) for _ in range(8))
    packed, _ = run_job(code, s3, Command=f"python spin.py {rounds}", SweepFile=sweep_of(code, 8))
    print(f"8 trials: {serial:.1f} s in turn, {packed:.1f} s as a sweep,", end=" ")
    print(f"{serial / packed:.2f}x sooner (target 1.7x)")

    few, many = (
        run_job(code, s3, Command="true", SweepFile=sweep_of(code, n))[0] for n in (100, 1000)
    )
    print(
        f"Trivial trials: 100 in {few:.1f} s, 1,000 in {many:.1f} s, {many / few:.1f}x (target 11x)"
    )

    small, large = (
        run_job(code, s3, Command=f"python save.py {mib}", CheckpointSeconds=1)
        for mib in (128, 2048)
    )
    print(f"Checkpoints: {small[1]:.0f} MiB for 128 MiB, {large[1]:.0f} MiB for 2 GiB,", end=" ")
    print(f"{large[1] / small[1]:.2f}x; the second job took {large[0]:.0f} s")


def s3_variables(cloud: Cloud) -> dict[str, str]:
    """Makes a bucket, and returns what the worker agent would export for it."""
    where = {"LocationConstraint": cloud.environment["AWS_DEFAULT_REGION"]}
    cloud.client("s3").create_bucket(Bucket="benchmark", CreateBucketConfiguration=where)
    return dict(cloud.environment) | {
        "AWS_ACCESS_KEY_ID": ADMIN["accessKeyId"],
        "AWS_SECRET_ACCESS_KEY": ADMIN["secretAccessKey"],
        "DEADLINE_JA_S3_BUCKET": "benchmark",
        "DEADLINE_JA_ROOT_PREFIX": "Root",
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Cloud(Path(folder)) as cloud:
        Path(folder, "code").mkdir()
        measure(Path(folder, "code"), s3_variables(cloud))


if __name__ == "__main__":
    main()
