"""What users stored with d348f9a opens, and continues."""

import pytest

import cuda_farm
from tests.release.stored import install_receipt, summary_of, unpack


@pytest.fixture
def stored(tmp_path):
    return unpack(tmp_path / "stored")


def resume(laptop, stored, what, run, *options):
    install_receipt(stored, run, laptop)
    return laptop.cuda_farm("run", what, "--local", "--resume", run, *options, cwd=stored)


def test_a_stopped_sweep_opens(stored):
    job = cuda_farm.Local().job(stored / "sweep")
    result = job.wait()
    assert (result.status, result.metrics) == ("stopped", {"loss": 0.001})
    assert [trial["status"] for trial in result.trials] == ["succeeded", "stopped"]
    assert "new ['--epochs', '3', '--lr', '0.1'" in job.logs()


def test_a_stopped_sweep_continues_with_the_settings_in_its_receipt(laptop, stored):
    before = summary_of(stored / "sweep")["trials"]
    output = resume(laptop, stored, "code/train.py", "sweep")
    seed = before[1]["parameters"]["seed"]
    assert (
        f"[trial-002] resumed ['--epochs', '3', '--lr', '0.1', '--seed', '{seed}'] kept" in output
    )
    assert "[trial-001] " not in output
    after = summary_of(stored / "sweep")["trials"]
    assert after[0] == before[0]
    assert (after[1]["status"], after[1]["resumed"]) == ("succeeded", True)
    assert summary_of(stored / "sweep/earlier/1")["status"] == "stopped"


def test_an_rl_run_trains_further(laptop, stored):
    output = resume(laptop, stored, "rl_training", "rl", "-p", "Timesteps=192")
    assert "from step 128" in output
    assert summary_of(stored / "rl")["metrics"]["timesteps"] == 192


def test_a_splat_trains_further_from_its_checkpoint_and_scene(laptop, stored):
    before = summary_of(stored / "splat")["metrics"]
    options = ("-p", "InputImageDir=", "-p", "MaxNumIterations=14")
    assert "Continuing from step 10" in resume(laptop, stored, "gsplat_pipeline", "splat", *options)
    after = summary_of(stored / "splat")["metrics"]
    assert (after["iterations"], after["registered_images"]) == (14, 12)
    assert after["psnr"] > before["psnr"]
