"""Moves this program into a Python that has ML-Agents. A worker's already does."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from cuda_farm.core.cache import CacheEntry
from cuda_farm.core.conda import CUDA_BUILD, install_conda_packages
from cuda_farm.worker.program import FarmError

REQUIREMENTS = Path(__file__).parents[1] / "requirements.txt"
_MOVED = "CUDA_FARM_IN_TRAINER_ENVIRONMENT"


def enter_trainer_environment(packages: list[str]) -> None:
    """Returns only where mlagents can be imported. Elsewhere, the program starts again."""
    if importlib.util.find_spec("mlagents") or _MOVED in os.environ:
        return
    programs = trainer_environment(packages) / "bin"
    variables = {"PATH": os.pathsep.join([str(programs), *os.get_exec_path()]), _MOVED: "1"}
    sys.stdout.flush()
    python = str(programs / "python")
    os.execve(python, [python, "-s", *sys.argv], os.environ | variables)


def trainer_environment(packages: list[str]) -> Path:
    """The same packages as on a worker, from conda-forge and pip."""
    packages = [spec.removesuffix(CUDA_BUILD) for spec in packages]  # this host may have no GPU
    with CacheEntry("mlagents", " ".join(packages).encode() + REQUIREMENTS.read_bytes()) as entry:
        if not entry.is_complete:
            print("Installing ML-Agents in an environment of its own. That takes minutes, once.")
            entry.clear()
            install_conda_packages(packages, entry.folder)
            pip = [str(entry.folder / "bin/python"), "-I", "-m", "pip", "install", "--quiet"]
            if subprocess.call([*pip, "-r", str(REQUIREMENTS)], pass_fds=[entry.lock]):
                raise FarmError("pip couldn't install ML-Agents. The reason is above.")
            entry.mark_complete()
        return entry.folder
