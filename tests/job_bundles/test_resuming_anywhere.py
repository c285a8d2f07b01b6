"""A resume needs only the run's store: in another folder, on another computer, here or there."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import cuda_farm
from tests.farms import deploy
from tests.projects import write_files
from tests.rehearsal.workstation import REPOSITORY, Workstation
from tests.release.record import RECORDED_IN
from tests.release.stored import RELEASES, unpack

TRAIN = """\
import os, pathlib, sys, time
state = pathlib.Path(os.environ["CHECKPOINT_DIR"], "starts")
starts = int(state.read_text()) + 1 if state.exists() else 1
state.write_text(str(starts))
print("start", starts, *sys.argv[1:], "note of", len(os.environ["NOTE"]))
while "--hold=yes" in sys.argv:
    time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud, "fleets: {cuda: {market: spot}}")


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"code/t.py": TRAIN}))
    cuda_farm.Local().run("code/t.py", ["--lr=3"], env={"NOTE": "ab"}, output="out").wait()
    return cuda_farm.Local()


@pytest.mark.long
def test_a_renamed_folder_keeps_its_settings(local, tmp_path):
    (tmp_path / "out").rename(tmp_path / "good")
    job = local.run(args=["--epochs=2"], resume="good")
    assert job.wait().output == tmp_path / "good"
    assert "start 2 --lr=3 --epochs=2 note of 2" in job.logs()


@pytest.mark.long
def test_of_two_resumes_at_once_one_runs(local):
    def resume(_):
        try:
            return local.run(args=["--hold=yes"], resume="out", detach=False)
        except cuda_farm.FarmError as error:
            return str(error)

    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(resume, range(2)))
    jobs = [each for each in outcomes if not isinstance(each, str)]
    for job in jobs:
        job.cancel()
        job.wait()
    assert len(jobs) == 1
    assert any("under way" in str(each) for each in outcomes)


@pytest.mark.long
def test_a_run_goes_to_the_farm_to_another_computer_and_back(cloud, farm, user, tmp_path):
    write_files(user.home, {"code/t.py": TRAIN, "one.yaml": "grid: {n: [7]}"})
    options = ("-p", "CondaPackages=", "-p", f"SweepFile={user.home / 'one.yaml'}", "--retries=3")
    long = ("--env", f"NOTE={'x' * 2000}", "--output=out", "--", "--at=home")
    user.cuda_farm("run", user.home / "code/t.py", "--local", *options, *long)
    output = user.cuda_farm("run", "--resume=out", "--output=out", "--", "--at=farm")
    assert "start 2 --at=farm --n 7 note of 2000" in output
    job = farm.latest_job().ids
    assert cloud.client("deadline").get_job(**job)["maxRetriesPerTask"] == 3

    cloud.state.forget_job(job["jobId"])
    (tmp_path / "other").mkdir()
    other = Workstation(tmp_path / "other", cloud)
    clone = shutil.copytree(user.home / "code", other.home / "clone")
    resume = ("run", "--local", f"--resume={job['jobId'][:12]}", "--", "--at=other")
    assert "start 3 --at=other --n 7 note of 2000" in other.cuda_farm(*resume, cwd=clone)


@pytest.mark.long
def test_a_released_job_resumes_and_holds_its_folder_meanwhile(cloud, farm, user, tmp_path):
    stored = unpack(tmp_path / "stored", "76af267")
    earlier = json.loads((stored / "farm-sweep/summary.json").read_text())["job_id"]
    for path in filter(lambda path: path.is_file(), (stored / "bucket").rglob(f"{earlier}/**/*")):
        key = path.relative_to(stored / "bucket").as_posix()
        cloud.client("s3").put_object(Bucket=farm.bucket, Key=key, Body=path.read_bytes())
    options = ("-p", "SweepFile=code/sweep.yaml", "-p", "CondaPackages=", "--output=farm-sweep")
    resume = ("run", "code/train.py", "--resume", earlier, *options)
    user.cuda_farm(*resume, "--detach", cwd=stored)
    assert "which is under way" in user.cuda_farm(*resume, cwd=stored, expect=1)
    output = user.cuda_farm("follow", "farm-sweep", cwd=stored)
    assert "[trial-002] resumed ['--epochs', '3', '--lr', '0.1', '--seed', '55'] kept" in output
    assert "[trial-001] " not in output


@pytest.mark.long
def test_a_job_of_the_plain_client_stores_a_spec_too(cloud, farm, user):
    write_files(user.project, {"code/t.py": TRAIN, "one.yaml": "grid: {n: [7]}"})
    values = ("CodeDir=code", "Command=python t.py --lr=3", "Variables=NOTE=ab", "CondaPackages=")
    options = [word for value in (*values, "SweepFile=one.yaml") for word in ("-p", value)]
    user.cuda_farm("use")
    user.run(
        "deadline", "bundle", "submit", REPOSITORY / "job_bundles/run_script", "--yes", *options
    )
    user.cuda_farm("follow", "--output=out")
    cloud.state.forget_job(farm.latest_job().ids["jobId"])
    (user.project / "one.yaml").unlink()
    output = user.cuda_farm("run", "code/t.py", "--local", "--resume=out", "--", "--epochs=2")
    assert "start 2 --lr=3 --epochs=2 --n 7 note of 2" in output


@pytest.mark.parametrize("release", RELEASES)
def test_a_renamed_run_of_a_release_finds_its_receipt(laptop, tmp_path, release):
    stored = unpack(tmp_path / "stored", release)
    receipts = laptop.home / ".config/cuda-farm/receipts"
    for receipt in shutil.copytree(stored / "settings/cuda-farm/receipts", receipts).iterdir():
        receipt.write_text(receipt.read_text().replace(str(RECORDED_IN), str(stored)))
    output = laptop.cuda_farm("run", "--local", "--resume", stored / "sweep")
    assert "[trial-002] resumed ['--epochs', '3', '--lr', '0.1', '--seed', '55'] kept" in output
    assert "[trial-001] " not in output
