"""The real kit, with no network, in a Python that has PyTorch and nothing else."""

import json
import os
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.gpu_kit.order import ON_CPU
from tests.gpu_kit.project import REPOSITORY

PYTHON = "{}.{}".format(*sys.version_info)


def link_with_requirements(name, site, extras=()):
    package = distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(package.locate_file(top))
    for needed in map(Requirement, package.requires or []):
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras)):
            link_with_requirements(needed.name, site, needed.extras)


@pytest.mark.slow
def test_the_kit_brings_all_that_its_cases_need(tmp_path):
    kit, bare = tmp_path / "my kit/gpu-kit.pyz", tmp_path / "bare"
    command = [sys.executable, "-m", "tests.gpu_kit.build", "--python", PYTHON, "--output", kit]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    venv.create(bare, symlinks=True)
    link_with_requirements("torch", bare / f"lib/python{PYTHON}/site-packages")

    offline = [sys.executable, "-P", REPOSITORY / "tests/rehearsal/offline.py"]
    env = {"HOME": str(kit.parent), "PATH": os.defpath, "CUDA_VISIBLE_DEVICES": ""}
    command = [*offline, bare / "bin/python", kit, "--seconds", "1800", "--only", "on_cpu.py"]
    subprocess.run(command, cwd=kit.parent, env=env, check=False)

    results = json.loads(Path(kit.parent, "gpu-kit-results/results.json").read_text())
    unpassed = {name: each["note"] for name, each in results.items() if each["status"] != "passed"}
    assert len(results) > 1
    assert unpassed == {f"{ON_CPU}::test_atari_trains": "OpenCV isn't installed"}
