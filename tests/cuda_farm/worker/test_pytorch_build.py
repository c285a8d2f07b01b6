"""A PyTorch that can't use the card stops a job that asked for a GPU, and no other."""

import json
from pathlib import Path

import pytest

from cuda_farm.worker.environments.pytorch_build import runs_on, trains_with_pytorch
from cuda_farm.worker.execution.inspection import PythonInfo
from tests.cuda_farm.worker.jobs import Job
from tests.projects import OFFLINE, SCRIPTS, write_files, write_wheel

CPU = "This PyTorch is a CPU build"
TRAINS = "(SHARED / 'trained').touch(); time.sleep(0.6)"


def torch_files(cuda, codes="", hip=None):
    """The two that the check reads, in the form that PyTorch's build writes them."""
    flags = ";".join(f"-gencode;arch=compute_{c.split('_')[1]},code={c}" for c in codes.split())
    return {
        "torch/__init__.py": "",
        "torch/version.py": "from typing import Optional\n"
        f"cuda: Optional[str] = {cuda!r}\nhip: Optional[str] = {hip!r}\n",
        "torch/include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{flags}"\n',
    }


@pytest.fixture
def run(tmp_path, gpus):
    def on_an_l4(torch, *, env=None, file="r.txt", script=TRAINS, more=None, **parameters):
        job = Job(tmp_path, script, env=OFFLINE | gpus("23034 ok L4") | (env or {}), **parameters)
        Path(job.env["FAKE_NVML"], "capability").write_text("8.9")
        files = {"pyproject.toml": SCRIPTS.format("torch==9"), "r.txt": "-f wheels\ntorch==9"}
        write_files(job.code, files)
        write_wheel(job.code / "wheels", "9", name="torch", files=torch | (more or {}))
        job.parameters["Requirements"] = job.code / file
        job.run()
        assert (job.shared / "trained").exists() == (job.summary["status"] == "succeeded"), job.log
        return job

    return on_an_l4


@pytest.mark.parametrize(
    ("torch", "options", "reason"),
    [
        (torch_files(None), {"file": "pyproject.toml"}, CPU),
        (torch_files(None), {"CondaPackages": "python pytorch[build=cuda*]"}, CPU),
        (torch_files(None, hip="6.4"), {}, "is a ROCm build"),
        (torch_files("99.0", "sm_89"), {}, "for CUDA 99.0, and the GPU's driver runs only CUDA 13"),
        (
            torch_files("10.2", "sm_70 sm_75"),
            {},
            "(L4), of compute capability 8.9: it is built for",
        ),
        (torch_files("13.2", "sm_75 compute_75"), {}, "Install a build that has sm_89."),
        (torch_files("13.0", "sm_75 compute_75"), {}, ""),
        (torch_files("13.2", "sm_80 sm_90a"), {}, ""),
        (torch_files("12.8"), {}, ""),
        (torch_files(None), {"Device": "cpu"}, ""),
    ],
)
def test_on_the_farm_it_fails_before_training(run, bucket, torch, options, reason):
    summary = run(torch, env=bucket.job(), **options).summary
    assert reason in summary["reason"]
    assert summary["status"] == ("failed" if reason else "succeeded")


def test_a_program_in_jax_may_load_its_data_with_a_cpu_build(run, bucket):
    more, script = {"jax/__init__.py": ""}, f"import jax, torch; {TRAINS}"
    job = run(torch_files(None), env=bucket.job(), more=more, script=script)
    assert job.summary["status"] == "succeeded"


def test_a_local_run_goes_on_as_at_home_and_the_verdict_says_why(run):
    job = run(torch_files(None), file="pyproject.toml")
    assert job.summary["status"] == "succeeded"
    assert CPU in job.verdicts["gpu_never_used"]["advice"]


def test_a_local_run_that_asked_for_a_gpu_fails(run):
    assert CPU in run(torch_files(None), GpuMemoryPerTrialGiB=4).summary["reason"]


@pytest.mark.parametrize(
    ("architecture", "fitting"),
    [
        ("sm_80", "8.0 8.6 8.9"),
        ("sm_86", "8.6 8.9"),
        ("sm_90a", "9.0"),
        ("sm_100", "10.0 10.3"),
        ("sm_100a", "10.0"),
        ("sm_100f", "10.0 10.3"),
        ("compute_90", "9.0 10.0 10.3 12.0"),
        ("compute_90a", "9.0"),
        ("compute_100f", "10.0 10.3"),
    ],
)
def test_which_cards_run_an_architecture(architecture, fitting):
    cards = [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (10, 3), (12, 0)]
    assert [f"{a}.{b}" for a, b in cards if runs_on(architecture, (a, b))] == fitting.split()


@pytest.mark.parametrize(
    ("files", "installed", "has_chosen_it", "expected"),
    [
        ({"a.py": "import os, torch.nn as nn"}, "", False, True),
        ({"a.py": "import xgboost  # import torch"}, "", False, False),
        ({"a.py": "import some_trainer"}, "", True, True),
        ({"a.py": "import some_trainer"}, "jax", True, False),
        ({"a.py": "from transformers import Trainer"}, "tensorflow", False, True),
        ({"a.py": "import torch", "lib/b.py": "def f():\n    import cupy"}, "cupy", True, False),
        ({"a.py": "import torch, jax"}, "", True, True),
        ({"a.ipynb": json.dumps({"source": ["import torch\n"]}, indent=1)}, "", False, True),
        ({"env/pyvenv.cfg": "", "env/a.py": "import torch"}, "", False, False),
    ],
)
def test_whether_a_program_trains_with_it(tmp_path, files, installed, has_chosen_it, expected):
    info = PythonInfo(modules=dict.fromkeys(["torch", *installed.split()], "/"))
    code = write_files(tmp_path, files)
    assert trains_with_pytorch(code, info, has_chosen_it=has_chosen_it) == expected


@pytest.mark.long
def test_the_option_for_gpus_asks_for_one_here_too(laptop, gpus):
    code = write_files(laptop.home / "code", {"t.py": "import torch"})
    libraries = write_files(laptop.home / "libraries", torch_files(None))
    options = {"cwd": code, "env": gpus("23034 ok L4")}
    words = ("t.py", "--local", "--env", f"PYTHONPATH={libraries}", "--gpus", "1")
    output = laptop.cuda_farm("run", *words, expect=1, **options)
    assert output.splitlines()[-2].endswith("To run on the CPU all the same, pass -p Device=cpu.")
