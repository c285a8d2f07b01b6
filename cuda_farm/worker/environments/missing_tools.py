"""Adds what a project's file takes for granted and a worker lacks: MPI, a compiler, headers.

A program may never use them, so a failure to install one is logged, and the job goes on.
"""

import os
import platform
import shutil
from pathlib import Path

from cuda_farm.core.conda_tools import conda_tool
from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.execution.inspection import PythonInfo

MPI = ["mpich"]
# No newer than the C++ library of a worker, which is the one that a process has already loaded.
COMPILERS = ["gcc 13.*", "gxx 13.*"]
# By processor: the header package's suffix, and its folder.
_CUDA_TARGETS = {
    "x86_64": ("linux-64", "targets/x86_64-linux/include"),
    "aarch64": ("linux-aarch64", "targets/sbsa-linux/include"),
}


def with_mpi(environment: Environment) -> Environment:
    if not _which("mpiexec", environment) and (prefix := _try_to_get(MPI, "MPI")):
        return environment.with_commands_of(prefix, last=True)
    return environment


def with_mpi_library(environment: Environment, info: PythonInfo) -> Environment:
    """mpi4py's wheel looks only in its own prefix and the system's, and not beside mpiexec."""
    mpiexec = _which("mpiexec", environment)
    if not mpiexec or "MPI4PY_LIBMPI" in environment.variables:
        return environment
    # The empty entry stands for the system's folders.
    folders = [str(Path(mpiexec).parents[1] / "lib"), str(Path(info.prefix, "lib")), ""]
    return environment.with_variables({"MPI4PY_LIBMPI": os.pathsep.join(folders)})


def has_compiler(environment: Environment) -> bool:
    variables = environment.variables
    names = (variables.get("CC") or "gcc", variables.get("CXX") or "g++")
    return all(_which(name.split()[0], environment) for name in names)


def with_compiler(environment: Environment) -> Environment:
    if not has_compiler(environment) and (prefix := _try_to_get(COMPILERS, "a C compiler")):
        return environment.with_commands_of(prefix, last=True)
    return environment


def with_cuda_header(environment: Environment, info: PythonInfo) -> Environment:
    """conda-forge's Triton lacks cuda.h, and looks for it only in the running Python's prefix."""
    triton, (suffix, inside) = Path(info.modules["triton"]), _CUDA_TARGETS[platform.machine()]
    if any(triton.glob("*/*/include/cuda.h")) or Path(info.prefix, inside, "cuda.h").exists():
        return environment
    prefix = next((each for each in triton.parents if (each / inside / "cuda.h").exists()), None)
    major = info.torch_build.partition(".")[0]
    package = f"cuda-cudart-dev_{suffix} {major if major.isdigit() else 12}.*"
    if not (prefix := prefix or _try_to_get([package], "CUDA's headers")):
        return environment
    folders = filter(None, [environment.variables.get("CPATH"), str(prefix / inside)])
    return environment.with_variables({"CPATH": os.pathsep.join(folders)})


def _which(command: str, environment: Environment) -> str | None:
    return shutil.which(command, path=environment.variables.get("PATH"))


def _try_to_get(packages: list[str], what: str) -> Path | None:
    try:
        return conda_tool(packages, what)
    except FarmError as error:
        say(f"The job goes on without {what}. {error}")
        return None
