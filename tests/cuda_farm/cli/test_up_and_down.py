import re
import shlex

import pytest

from cuda_farm import FarmError
from cuda_farm.farm import teardown
from cuda_farm.farm.account import Account
from tests.farms import Farm, apply_template, deploy, step
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import REPOSITORY, read_until


@pytest.mark.long
def test_from_an_empty_folder_to_results_and_back(cloud, user):
    here = {"cwd": user.home}
    output = user.cuda_farm("up", **here)
    farm = Farm.of(cloud, "CudaFarm")
    assert "Ready to deploy." in output
    assert output.endswith("Next: cuda-farm run gpu_test\n")
    assert farm.outputs["CudaQueueId"] in user.run("deadline", "config", "get", "defaults.queue_id")

    cloud.autoscaler.paused = True  # or a worker may start before the command first looks
    with user.running(*shlex.split(farm.outputs["NextCommand"]), **here) as process:
        try:
            output = read_until(process, "Waiting: a worker is starting in CUDA Linux Fleet.")
        finally:
            cloud.autoscaler.paused = False
        output += process.stdout.read()
        assert process.wait() == 0, output
    assert "Fleet: CUDA Linux Fleet (1 x a10g or l4)." in output
    assert "GPU 0: NVIDIA A10G (simulated)" in output
    assert re.search(
        r"Time: waiting [\d.]+ s, environment [\d.]+ s, work [\d.]+ s\nSucceeded", output
    )
    assert "\x1b" not in output
    assert [path.name for path in user.home.iterdir() if not path.name.startswith(".")] == []

    job = farm.submit(step("Long", "echo started; sleep 600"))
    job.wait_for_line("started")
    for answer in ("n\n", ""):
        output = user.cuda_farm("down", input=answer, expect=1, **here)
        assert re.search(rf"Warning: Test \({job.ids['jobId']}\) is \w+, and will be lost", output)
        assert "Nothing was deleted" in output
    assert farm.outputs["FarmId"] in cloud.state.records["farm"]

    output = user.cuda_farm("down", input="y\n", **here)
    assert "Cancelling 1 job." in output
    assert farm.outputs["FarmId"] not in cloud.state.records["farm"]
    assert f"aws s3 rb --force s3://{farm.bucket} --region us-west-2" in output
    assert output.count(f"The log group /aws/deadline/{farm.outputs['FarmId']}/") == 3
    assert user.run("deadline", "config", "get", "defaults.farm_id").strip() == ""


@pytest.mark.slow
def test_a_zero_quota_stops_up_early_or_is_explained_late(cloud, user, monkeypatch):
    monkeypatch.setitem(cloud.state.quotas, "spot GPUs", 0)
    user.configure("fleets: {cuda: {market: spot}}")
    assert "Nothing was created" in user.cuda_farm("up", "--stack", "Quota", expect=1)
    stacks = cloud.client("cloudformation").describe_stacks()["Stacks"]
    assert "Quota" not in [stack["StackName"] for stack in stacks]

    output = user.cuda_farm("up", "--stack", "Quota", "--skip-doctor", expect=1)
    explanation = output.partition("Error: The deployment failed. ")[2]
    assert explanation.startswith(
        "GpuFleetCuda230BD986 (AWS::Deadline::Fleet) failed: This request"
    )
    assert "`cuda-farm doctor` shows which quota" in explanation
    assert "ROLLBACK_COMPLETE, so it has no farm" in user.cuda_farm(
        "status", "--stack", "Quota", expect=1
    )

    monkeypatch.setitem(cloud.state.quotas, "spot GPUs", 1)
    assert "Next: cuda-farm run gpu_test --stack Quota" in user.cuda_farm("up", "--stack", "Quota")


def test_someone_elses_stack_is_neither_updated_nor_deleted(cloud, user):
    apply_template(cloud, "Theirs", "Resources: {Logs: {Type: 'AWS::Logs::LogGroup'}}")
    assert "not cuda-farm's" in user.cuda_farm("up", "--stack", "Theirs", expect=1)
    for command in (["up", "--skip-doctor"], ["down", "--yes"]):
        assert "cuda-farm didn't deploy it" in user.cuda_farm(
            *command, "--stack", "Theirs", expect=1
        )


@pytest.mark.long
def test_down_removes_a_console_stack_and_offers_no_command_for_the_users_bucket(cloud, user):
    cloud.client("s3").create_bucket(
        Bucket="mine", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    template = (REPOSITORY / "console/cuda-farm.yaml").read_text()
    apply_template(cloud, "Console", template, {"JobAttachmentsBucketName": "mine"})
    output = user.cuda_farm("down", "--stack", "Console", "--yes")
    assert "in your bucket mine" in output
    assert "s3 rb" not in output


@pytest.mark.long
def test_a_blocked_deletion_is_explained_and_can_be_tried_again(cloud, user):
    farm_id = deploy(cloud, "stack_name: Blocked").outputs["FarmId"]
    deadline = cloud.client("deadline")
    queue_id = deadline.create_queue(farmId=farm_id, displayName="By hand")["queueId"]
    output = user.cuda_farm("down", "--stack", "Blocked", "--yes", expect=1)
    assert "Farm (AWS::Deadline::Farm) failed: The farm still has a queue" in output
    deadline.delete_queue(farmId=farm_id, queueId=queue_id)
    assert "Deleted Blocked." in user.cuda_farm("down", "--stack", "Blocked", "--yes")


@pytest.mark.long
def test_a_deletion_that_waits_for_a_task_reports_progress_and_gives_up(cloud, user, monkeypatch):
    job = deploy(cloud, "stack_name: Stuck").submit(step("Long", "echo started; sleep 600"))
    job.wait_for_line("started")
    for name, value in user.environment.items():
        if name.startswith("AWS_") and value:
            monkeypatch.setenv(name, value)
    monkeypatch.setattr(teardown, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(teardown, "DELETION_SECONDS", 2)
    reports = []
    with pytest.raises(FarmError, match=r"is still deleting .* workers are billed"):
        teardown.delete_stack(Account(), "Stuck", on_wait=reports.append)
    assert reports
    cloud.client("deadline").update_job(**job.ids, targetTaskRunStatus="CANCELED")
    wait_for(lambda: job.ids["farmId"] not in cloud.state.records["farm"], what="the deletion")
