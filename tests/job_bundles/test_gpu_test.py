import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.farms import Farm, deploy
from tests.rehearsal.workstation import REPOSITORY

SCRIPT = REPOSITORY / "job_bundles/gpu_test/scripts/gpu_report.py"
CAPTURE = REPOSITORY.parent / "shared/data/nvidia-smi/l40s.txt"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."


def report(folder, nvidia_smi=None):
    """Runs the script with `nvidia_smi` as the body of that command."""
    if nvidia_smi:
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        (folder / "nvidia-smi").chmod(0o755)
    return subprocess.run(
        [sys.executable, "-I", "-S", SCRIPT],
        env={"PATH": str(folder)},
        capture_output=True,
        text=True,
        check=False,
    )


def test_the_main_job_with_the_unmodified_clients(cloud, user):
    deployed = user.deploy()
    submit = re.search(r"SubmitCommand = (.*)", deployed)[1]
    user.run(*shlex.split(submit), input="y\n")
    job = Farm.of(cloud, "CudaFarm").latest_job()
    assert job.wait() == "SUCCEEDED"

    user.run("cuda-farm", "use")
    log = user.run("deadline", "job", "logs", "--job-id", job.ids["jobId"], "--output", "json")
    text = "\n".join(event["message"] for event in json.loads(log)["events"])
    assert "NVIDIA-SMI 595.80" in text
    assert (
        "GPU 0: NVIDIA A10G (simulated), driver 595.80, 23028 MiB, compute capability 8.6" in text
    )
    assert re.search(r"Host: \d+ vCPUs, [\d.]+ GiB RAM, [\d.]+ GiB free disk", text)
    user.destroy()


def test_it_asks_for_a_gpu(cloud, user):
    farm = deploy(cloud, "stack_name: Cpu\nfleets: {cpu: {gpus: []}}")
    user.run(*shlex.split(farm.outputs["SubmitCommand"]), "--yes")
    assert farm.latest_job().status == "NOT_COMPATIBLE"


def test_each_gpu_is_listed(tmp_path):
    rows = "0, 595.80, 23034, 8.9, NVIDIA L4\\n1, 595.80, [N/A], 12.0, Card, Server Edition"
    result = report(tmp_path, f"[ $# = 0 ] && echo table || printf '{rows}'")
    assert result.returncode == 0
    assert result.stdout.startswith("table\n")
    assert "GPU 0: NVIDIA L4, driver 595.80, 23034 MiB, compute capability 8.9" in result.stdout
    assert "GPU 1: Card, Server Edition, driver" in result.stdout
    assert result.stdout.endswith("openjd_status: Found 2 GPUs\n")


@pytest.mark.parametrize(
    ("nvidia_smi", "cause"),
    [
        (None, "nvidia-smi isn't installed"),
        (f'echo "{NO_DRIVER}"; echo; exit 9', f"code 9: {NO_DRIVER}"),
        (
            "printf 'Failed to initialize NVML: version mismatch\\nNVML 595.80' >&2; exit 18",
            "version mismatch NVML 595.80",
        ),
        ("echo No devices were found; exit 6", "No devices were found"),
        ("true", "finds no GPU"),
        ("echo '0, 595.80, [GPU requires reset], 8.9, L4'", "GPU 0 reports [GPU requires reset]"),
    ],
)
def test_with_no_working_gpu_one_line_names_the_cause(tmp_path, nvidia_smi, cause):
    result = report(tmp_path, nvidia_smi)
    [line] = [line for line in result.stdout.splitlines() if line.startswith("openjd_fail: ")]
    assert cause in line
    assert (result.returncode, result.stderr) == (1, "")
    assert "Host: " in result.stdout


@pytest.mark.skipif(not CAPTURE.exists(), reason="the capture of a real nvidia-smi isn't here")
def test_the_query_works_on_what_a_real_l40s_answered(tmp_path):
    header, values = re.search(
        r"(?m)^(timestamp, driver_version.*)\n(.*)", CAPTURE.read_text()
    ).groups()
    readings = {
        name.split(" [")[0]: value.removesuffix(" MiB")
        for name, value in zip(header.split(", "), values.split(", "), strict=True)
    }
    fields = re.search(r"--query-gpu=([\w.,]+)", SCRIPT.read_text())[1].split(",")
    result = report(tmp_path, f"echo '{', '.join(readings[field] for field in fields)}'")
    assert "GPU 0: NVIDIA L40S, driver 595.80, 46068 MiB, compute capability 8.9" in result.stdout
