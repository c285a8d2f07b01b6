"""make demo: deploys a farm in the rehearsal cloud, tests its GPU, trains an agent on it."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
        show(
            user,
            f"cuda-farm run rl_training --output {shlex.quote(str(results))}",
            only=r"^(Submitted|Host|Task|Trainer|Device|Step|Return|Outputs|Time|Succeeded\.)",
        )
        show(user, "cdk destroy --force", only="✅")
    print(f"\nThe GPU test passed, and an agent was trained.\n{notice}")
    print(f"Its report: {results / 'report.html'}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
