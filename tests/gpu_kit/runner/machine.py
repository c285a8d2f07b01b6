"""Describes this machine, and sets the variables under which the cases run on it."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .process import run_limited

PROBE_SECONDS = 180
PROBE = """\
import json, sys, torch
facts = {"version": torch.__version__, "file": torch.__file__, "gpu": "no GPU"}
if torch.cuda.is_available():
    facts["gpu"] = torch.cuda.get_device_name()
    facts["architecture"] = "%d.%d" % torch.cuda.get_device_capability()
with open(sys.argv[1], "w") as file:
    json.dump(facts, file)
"""
COMPILER_BYTES = 2**32


def prepare_machine(*, project, libraries, scratch):
    """Returns a line that describes it, and the variables."""
    env = dict(os.environ)
    scripts = sorted(project.glob("job_bundles/*/scripts"))
    _prepend(env, "PYTHONPATH", project, *scripts, libraries)
    # In a job's own order: a ninja of another version would compile gsplat's kernels again.
    _prepend(env, "PATH", Path(sys.executable).parent, libraries / "bin")
    env.pop("PYTEST_ADDOPTS", None)
    env |= {
        "MPI4PY_LIBMPI": str(libraries / "lib/libmpi.so.12"),  # the one that suits our mpiexec
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "TORCH_EXTENSIONS_DIR": f"{libraries}-kernels",
    }
    torch = _probe(env, scratch)
    toolkit, nvcc = _find_toolkit(env)
    if toolkit:
        env["CUDA_HOME"] = str(toolkit)
    if "architecture" in torch:  # an image may list many, and each is compiled in turn
        env["TORCH_CUDA_ARCH_LIST"] = torch["architecture"]
    # PyTorch's headers include those of cuBLAS and others, which a bare nvcc lacks.
    if toolkit and not (toolkit / "include/cusparse.h").exists():
        headers = Path(torch["file"]).parents[1].glob("nvidia/*/include")
        _prepend(env, "CPLUS_INCLUDE_PATH", *sorted(headers))
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    env.setdefault("MAX_JOBS", str(max(1, min(cores, memory // COMPILER_BYTES))))
    python = f"Python {platform.python_version()}"
    return f"{torch['gpu']}, {cores} cores, {python}, PyTorch {torch['version']}, {nvcc}", env


def _prepend(env, name, *folders):
    env[name] = os.pathsep.join(filter(None, (*map(str, folders), env.get(name))))


def _probe(env, scratch):
    facts, log = scratch / "torch.json", scratch / "torch.log"
    command = [sys.executable, "-c", PROBE, facts]
    if run_limited(command, seconds=PROBE_SECONDS, cwd=scratch, env=env, log=log) != 0:
        sys.exit(
            f"{log.read_text('utf-8', errors='replace')}PyTorch didn't start in {sys.executable}. "
            "Run the kit with a Python that has it."
        )
    return json.loads(facts.read_text())


def _find_toolkit(env):
    """Asks nvcc, since PyTorch guesses wrongly where the one on the PATH is a wrapper or a link."""
    places = [f"{env['CUDA_HOME']}/bin"] if env.get("CUDA_HOME") else []
    places += [env["PATH"], "/usr/local/cuda/bin"]
    if nvcc := shutil.which("nvcc", path=os.pathsep.join(places)):
        command = [Path(nvcc).resolve(), "--dryrun", "-E", "-x", "cu", os.devnull]
        said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        here = re.search(r"_HERE_=(.+)", said)
        version = ".".join(re.findall(r"__CUDACC_VER_(?:MAJOR|MINOR)__=(\d+)", said)[:2])
        return here and Path(here[1]).parent, f"nvcc {version}"
    return None, "no nvcc"
