"""The peak memory of `cuda-farm follow` on a long log and a short one, in the rehearsal cloud."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from tests.farms import deploy, step
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.workstation import JSII_CACHE, Workstation

TARGET = 1.2
LINE = "step %.0f of the run: loss 0.123456, accuracy 0.654321, learning rate 0.000300"


def peak_mib(farm: Any, user: Any, lines: int) -> float:
    job = farm.submit(step("Talk", f"seq -f '{LINE}' {lines}"))
    # Followed while it runs, and again once the whole log is waiting.
    return max(_follow(user, job, lines) for _ in range(2))


def _follow(user: Any, job: Any, lines: int) -> float:
    log = user.home / "log"
    with log.open("w") as file:
        process = user.start("cuda-farm", "follow", job.ids["jobId"], stdout=file)
    # A child's ru_maxrss starts from its parent's size, so read the kernel's own high-water mark.
    peak_kib = 0
    while psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE:
        fields = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1:]
        peak_kib = int(fields[0].split()[0]) if fields else peak_kib
        time.sleep(0.005)
    numbers = [int(line.split()[1]) for line in log.read_text().splitlines() if "loss" in line]
    if process.wait() or numbers != list(range(1, lines + 1)):
        raise RuntimeError(f"follow showed {len(numbers)} of {lines} lines")
    return peak_kib / 1024


def main() -> None:
    os.environ.update(JSII_CACHE, JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION="20")
    with tempfile.TemporaryDirectory() as folder, Cloud(Path(folder)) as cloud:
        farm, user = deploy(cloud), Workstation(Path(folder, "user"), cloud)
        short, long = peak_mib(farm, user, 20_000), peak_mib(farm, user, 200_000)
    print(
        f"follow: 20,000 lines {short:.1f} MiB, 200,000 lines {long:.1f} MiB, "
        f"ratio {long / short:.2f} (target {TARGET})"
    )


if __name__ == "__main__":
    main()
