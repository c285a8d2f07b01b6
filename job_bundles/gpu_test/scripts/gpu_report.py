"""Reports a worker's GPUs and host. It runs on the system's Python 3.9, with no packages."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

GIB = 2**30
TIMEOUT_SECONDS = 60


class NoWorkingGpu(Exception):
    pass


class Gpu(NamedTuple):
    number: str
    driver: str
    memory_mib: str
    compute_capability: str
    name: str  # last, since a name may hold a comma


def nvidia_smi(*arguments: str) -> str:
    try:
        result = subprocess.run(
            ["nvidia-smi", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise NoWorkingGpu(
            "nvidia-smi isn't installed, so this host has no NVIDIA driver. Run on a GPU fleet."
        ) from None
    except OSError as error:
        raise NoWorkingGpu(f"nvidia-smi can't be started ({error.strerror}).") from None
    except subprocess.TimeoutExpired:
        raise NoWorkingGpu(
            f"nvidia-smi gave no answer in {TIMEOUT_SECONDS} s, so the driver or a GPU has hung."
        ) from None
    if result.returncode:
        print(result.stdout)
        # Its own words name the cause. They follow the table, when there is one.
        lines = [line for line in result.stdout.splitlines() if not line.startswith(("|", "+"))]
        said = " ".join(" ".join(lines).split())[-400:] or "no message"
        raise NoWorkingGpu(f"nvidia-smi failed with code {result.returncode}: {said}")
    return result.stdout


def list_gpus() -> list[Gpu]:
    table = nvidia_smi(
        "--query-gpu=index,driver_version,memory.total,compute_cap,name",
        "--format=csv,noheader,nounits",
    )
    rows = [[cell.strip() for cell in line.split(",", 4)] for line in table.splitlines()]
    gpus = [Gpu(*row) for row in rows if len(row) == len(Gpu._fields) and row[0].isdigit()]
    if not gpus:
        raise NoWorkingGpu("the NVIDIA driver is installed, but it finds no GPU.")
    return gpus


def check_readings(gpu: Gpu) -> None:
    """A faulty GPU shows its fault in place of a reading; [N/A] only means not offered."""
    for reading in gpu:
        if reading.startswith("[") and reading not in ("[N/A]", "[Not Supported]"):
            raise NoWorkingGpu(f"GPU {gpu.number} reports {reading}.")


def describe_host() -> str:
    has_affinity = hasattr(os, "sched_getaffinity")
    vcpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    ram = "unknown"
    if sys.platform != "win32":  # where `run --local` may bring this
        ram = f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / GIB:.1f} GiB"
    free_disk = shutil.disk_usage(Path.cwd()).free
    return f"Host: {vcpus} vCPUs, {ram} RAM, {free_disk / GIB:.1f} GiB free disk"


def report_gpus() -> int:
    print(nvidia_smi())
    gpus = list_gpus()
    for gpu in gpus:
        print(
            f"GPU {gpu.number}: {gpu.name}, driver {gpu.driver}, {gpu.memory_mib} MiB, "
            f"compute capability {gpu.compute_capability}"
        )
        check_readings(gpu)
    return len(gpus)


def main() -> int:
    try:
        count = report_gpus()
    except NoWorkingGpu as error:
        verdict, code = f"openjd_fail: No working GPU: {error}", 1
    else:
        verdict, code = f"openjd_status: Found {count} GPU{'s' if count > 1 else ''}", 0
    print(describe_host())
    print(verdict)
    return code


if __name__ == "__main__":
    sys.exit(main())
