"""Dependencies, retries, cancellation and interruption, with the real worker agent."""

import json

import pytest

from tests.farms import deploy, job_template, step
from tests.rehearsal.processes import wait_for

GRACEFUL = {"cancelation": {"mode": "NOTIFY_THEN_TERMINATE", "notifyPeriodInSeconds": 20}}
SAVES_ON_SIGTERM = "trap 'echo saved; kill $!; exit 1' TERM; echo started; sleep 600 & wait"


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud)


def after(*names):
    return [{"dependsOn": name} for name in names]


def test_a_step_gets_the_outputs_of_its_direct_dependencies_only(farm, user):
    def writes(name, **fields):
        script = f'mkdir -p "$0"; cd "$0"; seen=$(ls); echo $seen > {name}'
        return step(name, "", action={"args": ["-c", script, "{{Param.Out}}"]}, **fields)

    out = {"name": "Out", "type": "PATH", "objectType": "DIRECTORY", "dataFlow": "OUT"}
    template = job_template(
        writes("c", dependencies=after("b")),
        writes("b", dependencies=after("a")),
        writes("a"),
        parameterDefinitions=[out | {"default": "out"}],
    )
    (user.project / "template.json").write_text(json.dumps(template))
    user.run("cuda-farm", "use")
    user.run("deadline", "bundle", "submit", ".", "--yes")
    assert farm.latest_job().wait() == "SUCCEEDED"
    user.run("deadline", "job", "download-output", "--yes")
    seen = {path.name: path.read_text().strip() for path in (user.project / "out").iterdir()}
    assert seen == {"a": "", "b": "a", "c": "b"}


def test_a_task_is_retried_and_then_cancels_what_depends_on_it(farm):
    steps = step("First", "exit 3"), step("Second", "true", dependencies=after("First"))
    job = farm.submit(*steps, maxRetriesPerTask=1)
    assert job.wait() == "FAILED"
    assert job.attempts == ["FAILED", "FAILED"]
    assert job.steps == {"First": "FAILED", "Second": "CANCELED"}


def test_too_many_failed_tasks_end_the_job(farm):
    space = {"taskParameterDefinitions": [{"name": "N", "type": "INT", "range": "1-9"}]}
    fails_from_two = step("Many", "test {{Task.Param.N}} = 1", parameterSpace=space)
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


def test_a_fleet_scales_from_zero_and_back(cloud):
    farm = deploy(cloud, "stack_name: Idle\nfleets: {cuda: {idle_minutes: 0.05}}")
    assert farm.fleet()["workerCount"] == 0
    assert farm.submit(step("Quick", "true")).wait() == "SUCCEEDED"
    wait_for(lambda: farm.fleet()["workerCount"] == 0, what="the worker to stop")
