"""Gives a job on an own machine its conda packages. It runs there, in the queue's environment.

Usage: PACKAGES CHANNELS REFRESH_MINUTES
"""

import asyncio
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

UNUSED_DAYS = 30


async def install(prefix: Path, packages: list[str], channels: list[str]) -> None:
    import rattler
    from rattler.networking.middleware import RetryMiddleware, S3Middleware

    client = rattler.Client([RetryMiddleware(5), S3Middleware()])
    gateway = rattler.Gateway(client=client)
    for channel in (name for name in channels if name.startswith("s3://")):
        gateway.clear_repodata_cache(channel, clear_disk=True)  # it may have just been built
    specs, present = list(map(rattler.MatchSpec, packages)), rattler.VirtualPackage.detect()
    records = await rattler.solve(channels, specs, gateway=gateway, virtual_packages=present)
    await rattler.install(records, prefix, client=client, show_progress=False)


def activate(prefix: Path) -> None:
    from rattler import shell

    before = shell.ActivationVariables(None, os.get_exec_path())
    script = shell.activate(prefix, before, shell.Shell.bash).script
    listing = subprocess.check_output(["bash", "-c", f"exec 3>&1 >&2\n{script}\nenv -0 >&3"])
    for entry in filter(None, os.fsdecode(listing).split("\0")):
        name, _, value = entry.partition("=")
        if name not in ("_", "SHLVL", "PWD") and os.environ.get(name) != value:
            print(f"openjd_env: {json.dumps(entry)}")


def enter(packages: str, channels: str, minutes: str) -> None:
    """Each worker has a home folder of its own, and one job at a time, so nothing is locked."""
    home = Path.home() / ".cache/cuda-farm/queue-environments"
    prefix = home / hashlib.sha256(f"{channels}\n{packages}".encode()).hexdigest()[:16]
    stamp = prefix / ".solved"
    if not stamp.exists() or time.time() - stamp.stat().st_mtime >= 60 * int(minutes):
        if not stamp.exists():
            print(f"Installing {packages}.", flush=True)
            shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
        stamp.unlink(missing_ok=True)
        mirror = os.environ.get("CUDA_FARM_CONDA_FORGE") or "conda-forge"
        # Only the service's own workers can read its channel.
        names = [name for name in channels.split() if not name.startswith("deadline-cloud")]
        names = [mirror if name == "conda-forge" else name for name in names]
        asyncio.run(install(prefix, packages.split(), names))
        stamp.touch()
    os.utime(prefix)
    for other in home.iterdir():
        if other.stat().st_mtime < time.time() - UNUSED_DAYS * 86400:
            shutil.rmtree(other, ignore_errors=True)
    activate(prefix)


if __name__ == "__main__":
    code = 0
    try:
        if sys.argv[1].split():
            enter(*sys.argv[1:])
    except Exception as error:  # rattler's share no base class
        said = re.sub(r"\?[^\s)]+", "", str(error))  # the query of an S3 address is a credential
        print(f"openjd_fail: The conda environment failed: {' '.join(said.split())}")
        code = 1
    sys.stdout.flush()
    os._exit(code)  # rattler's threads can crash an interpreter that is shutting down
