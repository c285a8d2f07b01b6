"""Runs on a worker. Each question returns whether all is as we assume, and what it saw."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# The test fleet's chips have 24 GB. A g6f instance has at most half of an L4.
WHOLE_CARD_MIB = 20_000
VISITED = "visited-by-test-aws"


def entered():
    prefix, python = os.environ.get("CONDA_PREFIX"), shutil.which("python3")
    if not prefix or Path(python).parent.resolve() != Path(prefix, "bin").resolve():
        return False, f"CONDA_PREFIX is {prefix}, and python3 is {python}"
    Path(prefix, VISITED).touch()
    return True, prefix


def reused():
    prefix = os.environ.get("CONDA_PREFIX")
    if not prefix or not Path(prefix, VISITED).exists():
        return False, f"{prefix} isn't the environment that the last check entered"
    return Path.home() / ".persistent_envs" in Path(prefix).parents, prefix


def folder_and_hash():
    """Either answer will do: the queue environment never passes both."""
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
        wanted = ["--packages", "python=3.12", "--channels", "conda-forge"]
        both = [f"{scratch}/env", "--persist-envs-hashed", scratch]
        result = subprocess.run(
            ["conda-queue-env-enter", *wanted, *both], capture_output=True, text=True
        )
    if result.returncode == 0:
        return True, "accepted"
    said = (result.stderr + result.stdout).splitlines()
    error = next((line for line in said if "error" in line.lower()), " ".join(said[-1:]))
    return True, f"refused with exit code {result.returncode}: {error}"


def user():
    name, uid = os.environ.get("USER"), os.geteuid()
    seen = f"{name}, with the ID of {pwd.getpwuid(uid).pw_name} ({uid}), at home in {Path.home()}"
    return name == "job-user" and os.access(Path.home(), os.W_OK), seen


def whole_card():
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]
    cards = subprocess.check_output(query, text=True).splitlines()
    least_mib = min(int(card.rpartition(",")[2]) for card in cards)
    return least_mib >= WHOLE_CARD_MIB, "; ".join(f"{card} MiB" for card in cards)


def overcommit():
    mode = Path("/proc/sys/vm/overcommit_memory").read_text().strip()
    return mode != "2", f"vm.overcommit_memory is {mode}"


if __name__ == "__main__":
    questions = (entered, reused, folder_and_hash, user, whole_card, overcommit)
    is_as_assumed, seen = {f.__name__: f for f in questions}[sys.argv[1]]()
    print(f"Answer: {seen}" if is_as_assumed else f"openjd_fail: {seen}")
    sys.exit(not is_as_assumed)
