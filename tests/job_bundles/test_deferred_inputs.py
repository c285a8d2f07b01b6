"""Only the steps that use a job's code and data download them."""

import hashlib
import json
import os
import random

import pytest
from deadline.job_attachments.asset_manifests import HashAlgorithm, hash_data

from cuda_farm.core.deferred_inputs import LISTING_SUFFIX
from cuda_farm.jobs.remote.deferred_inputs import MIN_FILES, SWITCH
from tests.farms import after, deploy, path_parameter, step, write_bundle

READS_ITS_DATA_AND_FAILS = """
import hashlib, json, os, pathlib, sys
data = pathlib.Path(os.environ["DATA_DIR"])
files = {
    str(p.relative_to(data)): [hashlib.sha256(p.read_bytes()).hexdigest(), int(p.stat().st_mtime)]
    for p in data.rglob("*") if p.is_file()
}
facts = {"data": files, "code": len(os.listdir("package"))}
pathlib.Path(os.environ["OUTPUT_DIR"], "facts.json").write_text(json.dumps(facts))
sys.exit("it broke")
"""


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud)


def write_files(folder, sizes):
    """Returns each file's hash and time."""
    files = {}
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content := random.randbytes(size))
        os.utime(folder / name, (1_700_000_000, 1_700_000_000))
        files[name] = [hashlib.sha256(content).hexdigest(), 1_700_000_000]
    return files


def attached_files(cloud, farm):
    """The names of the files that each of the latest job's sessions downloads."""
    names = set()
    for each in cloud.state.job(farm.latest_job().ids).fields["attachments"]["manifests"]:
        key = f"DeadlineCloud/Manifests/{each['inputManifestPath']}"
        content = cloud.client("s3").get_object(Bucket=farm.bucket, Key=key)["Body"].read()
        assert hash_data(content, HashAlgorithm.XXH128) == each["inputManifestHash"]
        names |= {file["path"].rpartition("/")[2] for file in json.loads(content)["paths"]}
    return names


@pytest.mark.long
def test_a_job_that_fails_unattended_downloads_its_code_and_data_once(cloud, farm, user):
    code, data = user.home / "code", user.home / "my données"
    write_files(code, {f"package/{n}.txt": n for n in range(MIN_FILES)})
    (code / "train.py").write_text(READS_ITS_DATA_AND_FAILS)
    expected = write_files(data, {"large.bin": 9 * 2**20, "a folder/é.csv": 10, "empty": 0})
    options = ("--data", data, "-p", "CondaPackages=", "--retries", "1", "--output", "out")
    user.cuda_farm("run", code / "train.py", *options, "--detach")
    job = farm.latest_job()
    assert (job.wait(), job.attempts) == ("FAILED", ["SUCCEEDED"] * 2 + ["FAILED"] * 2)

    assert attached_files(cloud, farm).isdisjoint({"train.py", "0.txt", "large.bin", "é.csv"})
    fetches = [line.rpartition(" of ")[2] for line in job.log() if line.startswith("Fetching ")]
    assert sorted(fetches) == ["CodeDir.", "DataDir."]
    user.cuda_farm("get", "out")
    facts = json.loads((user.project / "out/trials/main/facts.json").read_text())
    assert facts == {"data": expected, "code": MIN_FILES}


@pytest.mark.long
def test_what_another_step_could_read_stays_attached(cloud, farm, user, monkeypatch):
    monkeypatch.setattr(cloud.autoscaler, "paused", True)
    folder, large = user.home / "bundle", 2**20
    write_files(folder, {"video.mp4": large, "shared/s": large, "small/tiny": 1, "both/b": large})
    write_files(folder, {"data/d": large, "data/inner/i": large, "data/out/earlier": large})
    folders = {"Shared": "shared", "Small": "small", "Data": "data", "Inner": "data/inner"}
    parameters = [
        path_parameter("Runtime", "IN", "FILE", default="worker.pyz"),
        path_parameter("Video", "IN", "FILE", default="video.mp4"),
        path_parameter("Out", "INOUT", default="data/out"),
        path_parameter("Both", "INOUT", default="both"),
        *(path_parameter(name, "IN", default=path) for name, path in folders.items()),
    ]
    words = [f"{name}={{{{Param.{name}}}}}" for name in (*folders, "Video", "Both")]
    tool = {"command": "python3", "args": ["{{Param.Runtime}}", "tool", "pins", "main.py", *words]}
    plain = step("Plain", "ls $1", "{{Param.Shared}}", dependencies=after("Tool"))
    write_bundle(folder, step("Tool", "", action=tool), plain, parameters=parameters)
    always = {"worker.pyz", "s", "tiny", "b", "i", "earlier"}

    user.cuda_farm("run", folder, "--detach", "--yes")
    listings = {name + LISTING_SUFFIX for name in ("video.mp4", "data")}
    assert attached_files(cloud, farm) == always | listings
    user.cuda_farm("cancel", farm.latest_job().ids["jobId"])  # which frees its output folder
    user.run("cuda-farm", "run", folder, "--detach", "--yes", env={SWITCH: "0"})
    assert attached_files(cloud, farm) == always | {"video.mp4", "d"}


def test_a_small_job_keeps_its_attachments_and_on_demand_gets_retries_for_the_time_limits(
    cloud, farm, user, monkeypatch
):
    monkeypatch.setattr(cloud.autoscaler, "paused", True)
    write_files(user.home / "code", {"train.py": 0})
    user.cuda_farm("run", user.home / "code/train.py", "--detach")
    assert "train.py" in attached_files(cloud, farm)
    assert cloud.state.job(farm.latest_job().ids).fields["maxRetriesPerTask"] == 20
