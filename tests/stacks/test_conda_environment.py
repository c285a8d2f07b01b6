"""The queue environment, run by the real worker agent."""

import pytest

from cuda_farm.constructs.channel import INDEX_KEY
from tests.conda_packages import publish
from tests.farms import deploy, step


@pytest.fixture(autouse=True)
def _strict_commands(monkeypatch):
    monkeypatch.setenv("REHEARSAL_CONDA_REFUSES", "undocumented")


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud)


def log_of(farm, script, status="SUCCEEDED", **parameters):
    tagged = {k: {"int" if isinstance(v, int) else "string": str(v)} for k, v in parameters.items()}
    job = farm.submit(step("Run", script), parameters=tagged)
    assert job.wait() == status, "\n".join(job.log())
    return job.log()


@pytest.mark.long
def test_an_environment_is_reused_until_it_is_due_for_a_refresh(farm):
    builder = farm.as_queue("Build", "s3")
    publish(builder, farm.bucket, "hello", "1")
    is_kept = 'test "$(dirname "$CONDA_PREFIX")" = ~/.persistent_envs'
    assert "hello 1" in log_of(farm, f"{is_kept} && hello", CondaPackages="hello")
    publish(builder, farm.bucket, "hello", "2")
    assert "hello 1" in log_of(farm, "hello", CondaPackages="hello")
    assert "hello 2" in log_of(farm, "hello", CondaPackages="hello", CondaRefreshMinutes=0)


@pytest.mark.long
def test_a_worker_that_refuses_to_keep_environments_still_runs_the_job(cloud, monkeypatch):
    monkeypatch.setenv("REHEARSAL_CONDA_REFUSES", "persistence")
    farm = deploy(cloud, "stack_name: Forgetful")
    publish(farm.as_queue("Build", "s3"), farm.bucket, "hello", "1")
    log = log_of(farm, "hello", CondaPackages="hello")
    assert "Trying again, with an environment that this worker won't keep." in log
    assert "hello 1" in log
    [session] = cloud.state.jobs[farm.latest_job().ids["jobId"]].sessions
    assert session.all_succeeded  # the exit too


def test_package_names_are_never_run_by_the_shell(farm, tmp_path):
    packages = f"a'$(touch {tmp_path}/x)' \"`touch {tmp_path}/y`\""
    log = log_of(farm, "true", "FAILED", CondaPackages=packages)
    assert any(line.startswith("openjd_fail: The conda environment failed") for line in log)
    assert list(tmp_path.iterdir()) == []


def test_without_the_initializers_index_no_job_would_start(cloud):
    farm = deploy(cloud, "stack_name: Bare")
    cloud.client("s3").delete_object(Bucket=farm.bucket, Key=INDEX_KEY)
    log = log_of(farm, "echo ran", "FAILED")
    assert any("openjd_fail" in line and "noarch" in line for line in log)
    assert "ran" not in log
    assert not any("--persist-envs-hashed" in line for line in log)  # it has no packages to keep


@pytest.mark.slow
def test_a_real_package_comes_from_conda_forge_behind_the_empty_channel(cloud, real_packages):
    farm = deploy(cloud, "stack_name: Forge")
    log = log_of(
        farm, 'test "$(command -v jq)" = "$CONDA_PREFIX/bin/jq" && jq -n 6*7', CondaPackages="jq"
    )
    assert "42" in log
