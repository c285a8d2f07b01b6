"""The build queue, the channel and the CUDA queue, under the real worker agent."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.farms import deploy, step
from tests.job_bundles.conda_build.recipes import write_recipe
from tests.rehearsal.processes import wait_for

FARM = """\
conda_channels: [deadline-cloud]
fleets:
  cuda: {gpus: [t4, l40s], queues: [cuda]}
  cpu: {gpus: [], queues: [build], max_workers: 2}
"""


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud, FARM)


def published(farm, name):
    key = "Conda/Default/linux-64/repodata.json"
    index = json.load(farm.cloud.client("s3").get_object(Bucket=farm.bucket, Key=key)["Body"])
    return sorted(r["build_number"] for r in index["packages.conda"].values() if r["name"] == name)


def files(farm):
    listing = farm.cloud.client("s3").list_objects_v2(Bucket=farm.bucket, Prefix="Conda/")
    return {item["Key"]: item["ETag"] for item in listing["Contents"]}


@pytest.mark.long
def test_a_package_builds_on_another_and_a_job_uses_both(farm, user):
    recipes = user.project / "conda_recipes"
    write_recipe(recipes / "base", "base", before='echo "echo ${{ cuda_architectures }}" >>command')
    write_recipe(user.project / "été 2", "top", says="on top", needs=["base"])
    assert "-p 'CondaPackages=python base'" in user.cuda_farm("build", "Base").splitlines()[-1]

    options = ("-p", "RecipeDir=été 2", "-p", "DependencyChannels=", "--yes")
    ids = farm.submit_options("Build")
    user.run("deadline", "bundle", "submit", "job_bundles/conda_build", *ids, *options)
    build = farm.latest_job("Build")
    assert build.wait() == "SUCCEEDED", build.log()

    job = farm.submit(step("Use", "top"), parameters={"CondaPackages": {"string": "top"}})
    assert job.wait() == "SUCCEEDED"
    assert "hello\n7.5 8.9\non top" in "\n".join(job.log())


@pytest.mark.slow
def test_two_builds_of_one_recipe_at_once_both_end_up_in_the_index(farm, user, tmp_path):
    (meeting := tmp_path / "meeting").mkdir()
    meet = f"mktemp -p {meeting}; until [ $(ls {meeting} | wc -l) -ge 2 ]; do sleep 0.3; done"
    recipe = write_recipe(tmp_path / "twin", "twin", before=meet)
    with ThreadPoolExecutor() as pool:
        logs = list(pool.map(lambda _: user.cuda_farm("build", recipe), range(2)))
    assert published(farm, "twin") == [0, 1]
    assert sum("Building with the next number" in log for log in logs) == 1


@pytest.mark.long
def test_an_interrupted_build_is_retried_and_a_failed_one_is_not(farm, user, tmp_path):
    before = files(farm)
    starts = tmp_path / "starts"
    first_waits = f"echo >>{starts}; [ $(wc -l <{starts}) -gt 1 ] || sleep 600"
    recipe = write_recipe(tmp_path / "bad", "bad", before=first_waits, test="echo it broke; false")
    with user.running("cuda-farm", "build", recipe) as process:
        wait_for(starts.exists, what="the build")
        farm.latest_job("Build").host.give_spot_notice()
        output = process.communicate(timeout=180)[0]
    assert (process.returncode, starts.read_text()) == (1, "\n\n")
    assert "Nothing was published" in output.splitlines()[-2]
    assert "it broke" in output.partition("Last lines")[2]
    build = farm.latest_job("Build")
    assert (build.attempts, files(farm)) == (["INTERRUPTED", *["FAILED"] * 3], before)


@pytest.mark.slow
def test_on_the_cuda_queue_it_stops_before_building(farm, user, tmp_path):
    recipe = write_recipe(user.project / "lost", "lost", before=f"touch {tmp_path}/built")
    ids = farm.submit_options()
    options = ("-p", f"RecipeDir={recipe}", "--yes")
    user.run("deadline", "bundle", "submit", "job_bundles/conda_build", *ids, *options)
    job = farm.latest_job()
    assert job.wait() == "FAILED"
    assert any("Submit it to the build queue" in line for line in job.log())
    assert not (tmp_path / "built").exists()
