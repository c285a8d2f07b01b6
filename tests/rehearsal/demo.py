"""make demo: deploys a farm in the rehearsal cloud, tests its GPU, and interrupts a training."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from tests.farms import Farm
from tests.manual.pages import README, TRAINING_HAS_BEGUN, files_in
from tests.projects import write_files
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import Workstation


def has_real_gpu():
    if not shutil.which("nvidia-smi", path="/usr/local/bin:/usr/bin:/bin"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).returncode == 0


def show(workstation, command, *, only=""):
    """Runs `command`, and prints the lines of its output that match `only`."""
    print(f"\n$ {command}", flush=True)
    for line in workstation.run(*shlex.split(command)).splitlines():
        if line.strip() and re.search(only, line):
            print(f"  {line}", flush=True)


def train_through_an_interruption(workstation, farm, results):
    """The README's example."""
    folder = write_files(workstation.home / "lab", files_in(README.read_text()))
    command = ["cuda-farm", "run", "--output", str(results), "python", "train.py"]
    print(f"\n$ cat train.py\n{textwrap.indent((folder / 'train.py').read_text(), '  ')}")
    print(f"$ {shlex.join(command)}", flush=True)
    has_interrupted = False
    with workstation.running(*command, cwd=folder) as process:
        for line in process.stdout:
            print(f"  {line}", end="", flush=True)
            if TRAINING_HAS_BEGUN in line and not has_interrupted:
                print("AWS now takes the worker back.", flush=True)
                farm.latest_job().host.give_spot_notice()
                has_interrupted = True
        if process.wait():
            sys.exit("The training failed.")


def main():
    results = Path("runs", f"demo-{time.strftime('%Y%m%d-%H%M%S')}").absolute()
    real_gpu = has_real_gpu()
    notice = (
        "The cloud is EMULATED on this machine: no AWS account is used and nothing is billed.\n"
        + ("The GPU is this machine's own." if real_gpu else "The GPU is SIMULATED: none is here.")
        + " cdk, deadline and the worker agent are the real ones."
    )
    print(notice, flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="cuda-farm-demo-") as folder,
        Cloud(Path(folder), real_gpu=real_gpu) as cloud,
    ):
        user = Workstation(Path(folder, "user"), cloud)
        user.configure("fleets: {cuda: {market: spot}}")
        show(user, "cdk deploy --require-approval never", only=r"✅|^CudaFarm\.")
        show(user, "cuda-farm use")
        show(user, "deadline bundle submit job_bundles/gpu_test --yes", only="^Submit|job-")
        show(user, "deadline job wait --output verbose --max-poll-interval 1", only="^Job compl")
        wait_for(lambda: not cloud.scheduler.open_sessions(), what="the session to end")
        show(
            user,
            "deadline job logs --output verbose --limit 500",
            only=r"\] (Read s3:|\||\+|GPU \d|Host:|openjd_fail)",
        )
        train_through_an_interruption(user, Farm.of(cloud, "CudaFarm"), results)
        show(user, "cdk destroy --force", only="✅")
    print(f"\nThe GPU test passed, and a training survived a spot notice.\n{notice}")
    print(f"Its report: {results / 'report.html'}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
