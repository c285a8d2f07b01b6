import os
import shutil
import subprocess
import sys
import zipimport
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from cuda_farm.project.locations import PACKAGE
from cuda_farm.project.worker_archive import archive_paths
from tests.rehearsal.worker.host import WHEELS
from tests.rehearsal.workstation import REPOSITORY

WORKER = PACKAGE / "worker"


@pytest.mark.parametrize("copy", [None, b"stale"])
def test_a_job_gets_the_installed_runtime_and_its_bundle_is_left_as_it_was(copy, laptop):
    bundle = laptop.home / "mine"
    bundle.mkdir()
    shutil.copy(REPOSITORY / "job_bundles/run_script/template.yaml", bundle)
    if copy:
        (bundle / "worker.pyz").write_bytes(copy)
    before = {path: path.read_bytes() for path in bundle.iterdir()}
    (laptop.home / "code").mkdir()
    (laptop.home / "code/train.py").write_text("print('trained')")
    options = ("-p", "CodeDir=code", "-p", "Command=python train.py")
    assert "\ntrained\n" in laptop.cuda_farm("run", bundle, "--local", *options, cwd=laptop.home)
    assert {path: path.read_bytes() for path in bundle.iterdir()} == before


def test_its_pins_are_the_tested_ones_and_need_nothing_more():
    pins = (WORKER / "requirements.txt").read_text().splitlines()[1:]
    assert set(pins) <= set((REPOSITORY / "constraints.txt").read_text().splitlines())
    names = [pin.partition("==")[0] for pin in pins]
    for name in set(names) - {"tensorboard"}:  # whose messages need only protobuf
        for needed in map(Requirement, metadata.requires(name) or []):
            if not needed.marker or needed.marker.evaluate({"extra": ""}):
                assert needed.name.lower() in names


def test_so_are_those_of_optuna():
    pins = (WORKER / "scheduling/optuna-requirements.txt").read_text().splitlines()[1:]
    assert set(pins) <= set((REPOSITORY / "constraints.txt").read_text().splitlines())


def test_the_command_checks_a_job_without_modules_that_windows_lacks():
    script = "import sys, cuda_farm.cli.watch; sys.exit('cuda_farm.core.cache' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.long
def test_the_bootstrap_starts_on_python_3_9(tmp_path):
    found = [shutil.which("python3.9"), *Path.home().glob(".pyenv/versions/3.9*/bin/python")]
    works = [
        p for p in found if p and not subprocess.run([p, "-V"], capture_output=True).returncode
    ]
    if not works:
        pytest.skip("Python 3.9 isn't installed")
    env = {"PATH": os.environ["PATH"], "HOME": tmp_path, "PIP_NO_INDEX": "1"}
    (tmp_path / "summary.json").write_text('{"status": "failed", "reason": "It got this far."}')
    result = subprocess.run(
        [works[0], archive_paths(REPOSITORY)[0], "check", tmp_path],
        env=env | {"PIP_FIND_LINKS": WHEELS.as_uri()},
        capture_output=True,
        text=True,
    )
    assert "once for this worker.\n" in result.stdout
    assert result.stdout.endswith("\nopenjd_fail: It got this far.\n")


def test_the_python_that_packed_it_compiles_nothing(monkeypatch):
    archive = zipimport.zipimporter(f"{archive_paths(REPOSITORY)[0]}/cuda_farm/worker")
    monkeypatch.setattr("builtins.compile", None)
    code = archive.get_code("cuda_farm.worker.main")
    monkeypatch.undo()
    assert code.co_filename == "worker.pyz/cuda_farm/worker/main.py"
