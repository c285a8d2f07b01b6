"""conda-queue-env-enter and -exit, which exist only on the service's workers.

Like those, this is built on rattler and reads S3 channels with the job's credentials. It reads
them even for a job with no packages, so that every job proves the channel. `deadline-cloud` is
empty here, and so is conda-forge unless REHEARSAL_CONDA_FORGE is set. Without it, a job that
asks only for packages in BORROWED gets the project's own Python environment in their place.
"""

import argparse
import asyncio
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rattler
from rattler.networking.middleware import S3Middleware
from rattler.shell import ActivationVariables, Shell, activate

STAMP = ".updated"
BORROWED = {"python", "pip", "numpy", "pytorch", "mpi4py", "mpich"}


def parse(arguments):
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(dest="command")
    on_enter, on_exit = commands.add_parser("enter"), commands.add_parser("exit")
    on_enter.add_argument("env_dir", nargs="?", type=Path)
    on_enter.add_argument("-p", "--packages", default="")
    on_enter.add_argument("-c", "--channels", default="")
    on_enter.add_argument("--channel-priority", choices=["strict", "disabled"], default="strict")
    on_enter.add_argument("--update-after-minutes", type=int, default=600)
    on_exit.add_argument("--cleanup-after-hours", type=int, default=96)
    for command in (on_enter, on_exit):
        command.add_argument("--persist-envs-hashed", type=Path)
    return parser.parse_args(arguments)


def age_in_minutes(prefix):
    stamp = prefix / STAMP
    return (time.time() - stamp.stat().st_mtime) / 60 if stamp.exists() else float("inf")


def is_reachable(channel):
    public = channel == "conda-forge" and os.environ.get("REHEARSAL_CONDA_FORGE")
    return public or channel.startswith(("s3://", "file://"))


async def build(prefix, options):
    channels = list(filter(is_reachable, options.channels.split()))
    client = rattler.Client([S3Middleware()])
    with tempfile.TemporaryDirectory() as index_cache:
        gateway = rattler.Gateway(cache_dir=Path(index_cache), client=client)
        for channel in channels:
            if channel.startswith("s3://"):
                names = await gateway.names([channel], ["noarch", "linux-64"])
                print(f"Read {channel}: {len(names)} packages")
        if not options.packages.split():
            return
        records = await rattler.solve(
            channels,
            options.packages.split(),
            gateway=gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
            channel_priority=getattr(rattler.ChannelPriority, options.channel_priority.title()),
        )
    await rattler.install(records, prefix, client=client, show_progress=False)
    (prefix / STAMP).touch()
    for record in records:
        print(f"Installed {record.name.normalized} {record.version} from {record.channel}")


def export_activation(prefix):
    script = activate(prefix, ActivationVariables(None, os.get_exec_path()), Shell.bash).script
    shell = subprocess.run(["bash", "-c", f"{script}\nenv -0"], capture_output=True, check=True)
    for entry in filter(None, shell.stdout.decode().split("\0")):
        name, _, value = entry.partition("=")
        if name not in ("_", "SHLVL", "PWD") and os.environ.get(name) != value:
            print(f"openjd_env: {json.dumps(entry)}")


def can_borrow(options):
    names = {re.split("[=<>]", spec)[0] for spec in options.packages.split()}
    return names and names <= BORROWED and not is_reachable("conda-forge")


def enter(options):
    if can_borrow(options):
        print(f"The rehearsal has no conda-forge, and lends {sys.prefix} for {options.packages}")
        print(f"openjd_env: PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        return
    prefix = options.env_dir
    if options.persist_envs_hashed:
        key = hashlib.sha256(f"{options.channels}\n{options.packages}".encode()).hexdigest()
        prefix = options.persist_envs_hashed / key[:16]
    if age_in_minutes(prefix) < options.update_after_minutes:
        print(f"Reusing {prefix}")
    else:
        asyncio.run(build(prefix, options))
    if options.packages.split():
        export_activation(prefix)


def leave(options):
    for prefix in options.persist_envs_hashed.glob("*") if options.persist_envs_hashed else ():
        if age_in_minutes(prefix) > options.cleanup_after_hours * 60:
            shutil.rmtree(prefix)


if __name__ == "__main__":
    options = parse(sys.argv[1:])
    code = 0
    try:
        (enter if options.command == "enter" else leave)(options)
    except Exception as error:
        print(f"openjd_fail: The conda environment failed: {' '.join(str(error).split())}")
        code = 1
    sys.stdout.flush()
    os._exit(code)  # rattler's threads can crash an interpreter that is shutting down
