"""conda-queue-env-enter and -exit, which exist only on the service's workers.

Like those, this is built on rattler and reads S3 channels with the job's credentials. It reads
them even for a job with no packages, so that every job proves the channel. `deadline-cloud` is
empty here, and so is conda-forge unless REHEARSAL_CONDA_FORGE is set. Without it, a job that
asks only for packages in BORROWED gets the project's own Python environment in their place.

Nothing says which options the real commands take together. REHEARSAL_CONDA_REFUSES=undocumented
refuses what AWS neither shows nor describes, and =persistence refuses --persist-envs-hashed too.
"""

import argparse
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
    options = parser.parse_args(arguments)
    if reason := refusal(options):
        parser.error(reason)
    if options.command == "enter" and not (options.env_dir or options.persist_envs_hashed):
        parser.error("ENV_DIR or --persist-envs-hashed is required")
    return options


def refusal(options):
    refuses, root = os.environ.get("REHEARSAL_CONDA_REFUSES"), options.persist_envs_hashed
    if not (refuses and root):
        return None
    if refuses == "persistence":
        return "unexpected argument --persist-envs-hashed"
    if options.command == "enter" and options.env_dir:
        return "ENV_DIR can't be used with --persist-envs-hashed"
    if options.command == "enter" and not options.packages.split():
        return "--persist-envs-hashed needs packages"
    return None if root.is_dir() else f"{root} doesn't exist"


def age_in_minutes(prefix):
    stamp = prefix / STAMP
    return (time.time() - stamp.stat().st_mtime) / 60 if stamp.exists() else float("inf")


def is_reachable(channel):
    public = channel == "conda-forge" and os.environ.get("REHEARSAL_CONDA_FORGE")
    return public or channel.startswith(("s3://", "file://"))


async def build(prefix, options):
    import rattler  # here, as leaving and borrowing are several times quicker without it
    from rattler.networking.middleware import S3Middleware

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
    from rattler.shell import ActivationVariables, Shell, activate

    script = activate(prefix, ActivationVariables(None, os.get_exec_path()), Shell.bash).script
    shell = subprocess.run(["bash", "-c", f"{script}\nenv -0"], capture_output=True, check=True)
    for entry in filter(None, shell.stdout.decode().split("\0")):
        name, _, value = entry.partition("=")
        if name not in ("_", "SHLVL", "PWD") and os.environ.get(name) != value:
            print(f"openjd_env: {json.dumps(entry)}")


def can_borrow(options):
    names = {re.split(r"[=<>[]", spec)[0] for spec in options.packages.split()}
    return names and names <= BORROWED and not is_reachable("conda-forge")


def borrow(prefix, options):
    commands = Path(sys.executable).parent
    if not prefix.exists():
        prefix.mkdir(parents=True)
        (prefix / "bin").symlink_to(commands)
        (prefix / STAMP).touch()
    print(f"The rehearsal has no conda-forge, and lends {sys.prefix} for {options.packages}")
    print(f"openjd_env: CONDA_PREFIX={prefix}")
    print(f"openjd_env: PATH={commands}{os.pathsep}{os.environ['PATH']}")


def enter(options):
    prefix = options.env_dir
    if options.persist_envs_hashed:
        key = hashlib.sha256(f"{options.channels}\n{options.packages}".encode()).hexdigest()
        prefix = options.persist_envs_hashed / key[:16]
    if can_borrow(options):
        borrow(prefix, options)
        return
    if age_in_minutes(prefix) < options.update_after_minutes:
        print(f"Reusing {prefix}")
    else:
        import asyncio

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
