"""Dependencies, retries, cancellation and interruption, with the real worker agent."""

import pytest

from tests.farms import (
    GRACEFUL,
    SAVES_ON_SIGTERM,
    after,
    deploy,
    path_parameter,
    step,
    tasks,
    write_bundle,
)
from tests.rehearsal.processes import wait_for


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud)


@pytest.mark.long
def test_a_step_gets_the_outputs_of_its_direct_dependencies_only(farm, user):
    def writes(name, **fields):
        script = f'mkdir -p "$1"; cd "$1"; seen=$(ls); echo $seen > {name}'
        return step(name, script, "{{Param.Out}}", **fields)

    write_bundle(
        user.project,
        writes("c", dependencies=after("b")),
        writes("b", dependencies=after("a")),
        writes("a"),
        parameters=[path_parameter("Out", "OUT", default="out")],
    )
    user.run("cuda-farm", "use")
    user.run("deadline", "bundle", "submit", ".", "--yes")
    assert farm.latest_job().wait() == "SUCCEEDED"
    user.run("deadline", "job", "download-output", "--yes")
    seen = {path.name: path.read_text().strip() for path in (user.project / "out").iterdir()}
    assert seen == {"a": "", "b": "a", "c": "b"}


@pytest.mark.long
def test_a_task_is_retried_and_then_cancels_what_depends_on_it(farm):
    steps = step("First", "exit 3"), step("Second", "true", dependencies=after("First"))
    job = farm.submit(*steps, maxRetriesPerTask=1)
    assert job.wait() == "FAILED"
    assert job.attempts == ["FAILED", "FAILED"]
    assert job.steps == {"First": "FAILED", "Second": "CANCELED"}


@pytest.mark.long
def test_too_many_failed_tasks_end_the_job(farm):
    fails_from_two = step("Many", "test {{Task.Param.N}} = 1", parameterSpace=tasks(9))
    job = farm.submit(fails_from_two, maxFailedTasksCount=2)
    assert job.wait() == "FAILED"
    assert job.attempts == ["SUCCEEDED", "FAILED", "FAILED"]


def test_cancelling_notifies_the_task_and_is_not_retried(cloud, farm):
    job = farm.submit(step("Long", SAVES_ON_SIGTERM, action=GRACEFUL), maxRetriesPerTask=5)
    job.wait_for_line("started")
    cloud.client("deadline").update_job(**job.ids, targetTaskRunStatus="CANCELED")
    assert job.wait() == "CANCELED"
    assert job.attempts == ["CANCELED"]
    assert "saved" in job.log()


@pytest.mark.long
@pytest.mark.parametrize("blow", ["give_spot_notice", "power_off"])
def test_an_interrupted_task_starts_again_on_another_worker(farm, tmp_path, blow):
    script = f"mkdir {tmp_path}/once || exit 0; {SAVES_ON_SIGTERM}"
    job = farm.submit(step("Long", script, action=GRACEFUL), maxRetriesPerTask=1)
    job.wait_for_line("started")
    wait_for(lambda: job.status == "RUNNING", what="the agent's report")
    getattr(job.host, blow)()
    assert job.wait() == "SUCCEEDED"
    assert job.attempts == ["INTERRUPTED", "SUCCEEDED"]
    assert len({session["workerId"] for session in job.sessions}) == 2
    assert ("saved" in job.log()) == (blow == "give_spot_notice")


@pytest.mark.long
def test_a_fleet_scales_from_zero_and_back(cloud):
    farm = deploy(cloud, "stack_name: Idle\nfleets: {cuda: {idle_minutes: 0.05}}")
    assert farm.fleet()["workerCount"] == 0
    assert farm.submit(step("Quick", "true")).wait() == "SUCCEEDED"
    wait_for(lambda: farm.fleet()["workerCount"] == 0, what="the worker to stop")
