"""What users stored with each release opens, and continues."""

import json
import shutil

import pytest

import cuda_farm
from cuda_farm.jobs.remote.forgotten_job import ForgottenJob
from cuda_farm.store.run import Run
from cuda_farm.store.store import FolderStore
from tests.release.stored import RELEASES, install_receipt, summary_of, unpack


@pytest.fixture(params=RELEASES)
def stored(tmp_path, request):
    return unpack(tmp_path / "stored", request.param)


@pytest.fixture
def second(tmp_path):
    return unpack(tmp_path / "stored", "76af267")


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
    assert after[0] == before[0] | {"began_at": "", "as_given": {"lr": "1e-3"}}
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


def files_in(folder):
    paths = (path for path in (folder / "trials").rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.mark.parametrize("name", ["sweep", "rl"])
def test_a_store_alone_gives_all_that_was_delivered(stored, name):
    delivered = files_in(stored / name)
    ForgottenJob(Run.in_folder(stored / name)).get(output=stored / "again")
    # The first release stored no names for its trials.
    assert sorted(files_in(stored / "again").values()) == sorted(delivered.values())


@pytest.mark.parametrize("name", ["farm-sweep", "farm-sweep-again", "farm-own"])
def test_so_does_a_farms_whatever_its_bucket_is_now_called(second, name):
    before, home = (
        summary_of(second / name),
        FolderStore(second / "bucket/DeadlineCloud/Checkpoints"),
    )
    job = ForgottenJob(Run.open(home, before["job_id"]))
    assert files_in(job.get(output=second / "again")) == files_in(second / name)
    assert summary_of(second / "again") == before
    assert job.curves() == cuda_farm.Local().show(second / name).curves()


def test_a_save_in_the_programs_own_folder_is_continued_from(laptop, second):
    output = resume(laptop, second, "code/own.py", "own", "--", "--epochs", "3")
    assert "starting at epoch 2" in output
    rows = cuda_farm.Local().show(second / "own").curves()
    assert [row["step"] for row in rows] == [1, 2, 3]


def test_a_run_that_was_resumed_into_another_folder_finds_the_first(laptop, second):
    before = files_in(second / "sweep-again")
    assert "Nothing is left to run" in resume(laptop, second, "code/train.py", "sweep-again")
    assert files_in(second / "sweep-again") == before
    shutil.rmtree(second / "sweep")
    assert [run.is_of_format_1 for run in Run.in_folder(second / "sweep-again").chain] == [
        *(False, True, True)
    ]


def test_a_search_keeps_its_draws_and_verdicts_and_gains_trials(laptop, second):
    before = {trial["name"]: trial for trial in summary_of(second / "search")["trials"]}
    file = second / "code/search.yaml"
    file.write_text(file.read_text().replace("run_cap: 4", "run_cap: 5"))
    resume(laptop, second, "code/searched.py", "search")
    after = {trial["name"]: trial for trial in summary_of(second / "search")["trials"]}
    assert len(after) == 5
    assert all(after[name] == before[name] | {"began_at": ""} for name in before)


def test_a_cancelled_jobs_folder_is_still_known_as_that(second):
    summary = summary_of(second / "farm-own") | {
        "reason": "The job was cancelled with the run unfinished."
    }
    (second / "farm-own/summary.json").write_text(json.dumps(summary))
    assert cuda_farm.Local().show(second / "farm-own").status == "cancelled"
