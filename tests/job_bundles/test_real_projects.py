"""Projects and tools that need the real package indexes, and a pretrained model."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from cuda_farm.core.conda_tools import install_in_subprocess
from cuda_farm.worker.environments import missing_tools
from cuda_farm.worker.environments.environment import Environment
from tests.cuda_farm.worker.jobs import Job
from tests.farms import deploy
from tests.projects import SCRIPTS, commit, write_files

pytestmark = pytest.mark.slow

BUILDS_ITS_DRIVER = """
import pathlib, sys, triton
from triton.runtime.build import _build
source = pathlib.Path(triton.__file__).parent / "backends/nvidia/driver.c"
print(_build("driver", str(source), sys.argv[1], [], [], [], []))
"""


@pytest.fixture
def bare_path(tmp_path):
    """The system's commands, less the compilers and MPI, which a worker isn't promised."""
    (folder := tmp_path / "bin").mkdir()
    for path in Path("/usr/bin").iterdir():
        if not any(part in path.name for part in ("cc", "++", "clang", "mpi")):
            (folder / path.name).symlink_to(path)
    return str(folder)


def test_a_uv_project_fine_tunes_a_pretrained_model_unchanged(cloud, user, real_packages):
    root = Path(shutil.copytree(Path(__file__).with_name("fine_tuning"), user.home / "reviews"))
    commit(root, {".gitignore": "outputs\n*.egg-info"}, tag="v0.3")
    subprocess.run([find_uv_bin(), "lock", "--quiet"], cwd=root, check=True)
    deploy(cloud)
    command = ("uv", "run", "reviews-train", "training.epochs=8")
    user.cuda_farm("run", "--output", user.home / "out", "--", *command, cwd=root, timeout=3000)
    trial = user.home / "out/trials/main"
    scores = json.loads((trial / "outputs/scores.json").read_text())
    assert scores["version"] == "0.3"
    assert scores["loss_after"] < scores["loss_before"] - 0.2
    assert (trial / "outputs/model/model.safetensors").stat().st_size > 2**20


def test_a_worker_with_no_mpi_or_compiler_gets_them(tmp_path, bare_path):
    script = "import tiny; from mpi4py import MPI; tell(total=MPI.COMM_WORLD.allreduce(1))"
    job = Job(tmp_path, script, env={"PATH": bare_path}, Ranks=2)
    files = {
        "pyproject.toml": SCRIPTS.format("mpi4py").partition("[tool")[0],
        "setup.py": "from setuptools import *; setup(ext_modules=[Extension('tiny', ['t.c'])])",
        "t.c": """
            #include <Python.h>
            static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny"};
            PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&module); }
        """,
    }
    job.parameters["Requirements"] = write_files(job.code, files) / "pyproject.toml"
    assert job.run().summary["status"] == "succeeded", job.log
    assert job.facts() == {"total": 2}
    assert "tried again with a compiler" in job.log


def test_conda_forges_triton_finds_its_compiler_and_header(tmp_path, bare_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    install_in_subprocess(
        ["python 3.12.*", "triton"],
        prefix := tmp_path / "conda",
        env=os.environ | {"CONDA_OVERRIDE_CUDA": "13.0"},
    )
    # As under a requirements file, Python's prefix isn't conda's.
    python = tmp_path / "layer/bin/python"
    subprocess.run(
        [prefix / "bin/python", "-m", "venv", "--system-site-packages", python.parents[1]],
        check=True,
    )
    bare = Environment(variables={"PATH": bare_path}, secrets=[], python=str(python))
    completed = missing_tools.with_cuda_header(missing_tools.with_compiler(bare), bare.inspect())
    command = [python, "-c", BUILDS_ITS_DRIVER, tmp_path]
    codes = [subprocess.run(command, env=each.variables).returncode for each in (bare, completed)]
    assert codes == [1, 0]
