"""The bundle's script with the real nvidia-smi. `make test-gpu` runs this."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

SCRIPT = Path(__file__).parents[3] / "job_bundles/gpu_test/scripts/gpu_report.py"


def test_on_a_real_gpu():
    if not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"]).returncode:
        pytest.skip("this machine has no NVIDIA GPU")
    result = subprocess.run([sys.executable, "-I", "-S", SCRIPT], capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert re.search(
        r"GPU 0: .+, driver [\d.]+, \d+ MiB, compute capability \d+\.\d", result.stdout
    )
