"""The stand-in refuses, pages and matches as the service is documented to."""

import json

import pytest
from botocore.exceptions import ClientError
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER

from tests.farms import apply_template, deploy, failures, step, tasks
from tests.rehearsal.service.resource_types import REPLACING_PROPERTIES
from tests.templates import synthesize


@pytest.fixture(scope="module")
def farm(cloud):
    cloud.autoscaler.paused = True
    return deploy(cloud, "fleets: {cuda: {}, cpu: {gpus: [], queues: [build]}}")


@pytest.mark.parametrize(
    ("request_", "problem"),
    [
        ({"displayName": "x" * 101}, "displayName is 101"),
        ({"displayName": "x", "kmsKeyArn": "key"}, "kmsKeyArn must match"),
        ({"displayName": 5}, "displayName must be a string"),
        ({}, "displayName is required"),
    ],
)
def test_requests_are_held_to_the_model(cloud, request_, problem):
    with pytest.raises(ClientError, match=f"ValidationException.*{problem}"):
        cloud.client("deadline", parameter_validation=False).create_farm(**request_)


def test_a_repeated_token_creates_nothing_new(cloud):
    create = cloud.client("deadline").create_farm
    assert len({create(displayName="x", clientToken="t")["farmId"] for _ in range(2)}) == 1


def test_calls_need_iam_permission(cloud, farm):
    credentials = cloud.aws.create_user("viewer", allow=["deadline:GetQueue"])
    viewer = cloud.client("deadline", credentials=credentials)
    assert viewer.get_queue(**farm.ids())["displayName"] == "CUDA Job Queue"
    with pytest.raises(viewer.exceptions.AccessDeniedException, match="deadline:ListJobs"):
        viewer.list_jobs(**farm.ids())


def test_listings_are_paged(cloud, farm):
    job = farm.submit(step("Many", "true", parameterSpace=tasks(250)))
    step_id = job.listing("list_steps", "steps")[0]["stepId"]
    assert len(cloud.client("deadline").list_tasks(**job.ids, stepId=step_id)["tasks"]) == 100
    listed = job.listing("list_tasks", "tasks", stepId=step_id)
    assert [int(task["parameters"]["N"]["int"]) for task in listed] == list(range(1, 251))


@pytest.mark.parametrize(
    ("queue", "kind", "requirement", "fits"),
    [
        ("Cuda", "amounts", {"name": "amount.worker.vcpu", "min": 4, "max": 16}, True),
        ("Cuda", "amounts", {"name": "amount.worker.vcpu", "min": 8}, False),
        ("Cuda", "amounts", {"name": "amount.worker.vcpu", "max": 8}, False),
        ("Cuda", "amounts", {"name": "amount.worker.memory", "max": 999_999}, False),
        ("Cuda", "amounts", {"name": "amount.worker.gpu.memory", "min": 1}, False),
        ("Cuda", "amounts", {"name": "amount.cudafarm.gpu.gib", "min": 24}, True),
        ("Cuda", "amounts", {"name": "amount.cudafarm.gpu.gib", "min": 25}, False),
        ("Cuda", "attributes", {"name": "attr.worker.os.family", "anyOf": ["windows"]}, False),
        ("Cuda", "attributes", {"name": "attr.cudafarm.gpu", "anyOf": ["none"]}, False),
        ("Build", "attributes", {"name": "attr.cudafarm.gpu", "anyOf": ["none"]}, True),
    ],
)
def test_steps_are_matched_with_what_fleets_declare(farm, queue, kind, requirement, fits):
    picky = step("Picky", "true", hostRequirements={kind: [requirement]})
    steps = farm.submit(picky, step("Other", "true"), queue=queue).steps
    assert list(steps.values()) == (["READY"] * 2 if fits else ["NOT_COMPATIBLE", "CANCELED"])


def test_an_invalid_job_is_refused(farm):
    with pytest.raises(ClientError, match=r"Param\.Absent does not exist"):
        farm.submit(step("Bad", "echo {{Param.Absent}}"))


def test_what_is_in_use_can_not_be_deleted(cloud, farm):
    deadline = cloud.client("deadline")
    with pytest.raises(deadline.exceptions.ConflictException, match="still has a queue"):
        deadline.delete_farm(farmId=farm.outputs["FarmId"])
    with pytest.raises(deadline.exceptions.ConflictException, match="STOPPED"):
        deadline.delete_queue_fleet_association(**farm.ids(), fleetId=farm.outputs["FleetIdCuda"])


def test_the_gpu_quota_counts_every_fleets_maximum(cloud, farm, monkeypatch):
    monkeypatch.setitem(cloud.state.quotas, "on-demand GPUs", 4)
    template = json.dumps(synthesize("fleets: {a: {gpus_per_worker: 4}}"))
    assert apply_template(cloud, "Over", template)["StackStatus"] == "ROLLBACK_COMPLETE"
    assert "ServiceQuotaExceededException" in failures(cloud, "Over")


@pytest.mark.parametrize("type_name", REPLACING_PROPERTIES)
def test_replacement_follows_the_resource_schemas(type_name):
    schema = PROVIDER_SCHEMA_MANAGER.get_resource_schema("us-west-2", type_name).schema
    names = [path.rpartition("/")[2] for path in schema["createOnlyProperties"]]
    assert sorted(names) == REPLACING_PROPERTIES[type_name]
