"""Both templates, through their whole life in the rehearsal cloud."""

import json
import time

import pytest
import yaml

from cuda_farm.constructs.channel import INDEX_KEY
from tests.farms import Farm, apply_template, deploy, failures, step
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import REPOSITORY
from tests.templates import EVERYTHING, synthesize

CONSOLE_TEMPLATE = (REPOSITORY / "console/cuda-farm.yaml").read_text()
# The parameters of AWS's sample, with its defaults. None marks a default of our own.
SAMPLE_PARAMETERS = {
    "JobAttachmentsBucketName": "",
    "FarmName": "CUDA Deadline Cloud Farm",
    "FarmDescription": None,
    "ProdQueueName": "CUDA Job Queue",
    "ProdQueueDescription": None,
    "ProdCondaChannels": "deadline-cloud conda-forge",
    "PackageBuildQueueName": "Package Build Queue",
    "PackageBuildQueueDescription": None,
    "CUDALinuxFleetName": "CUDA Linux Fleet",
    "CUDALinuxInstanceMarketType": "on-demand",
    "MaxCUDALinuxWorkerCount": 1,
    "MinCUDALinuxVcpu": 4,
    "MaxCUDALinuxVcpu": 16,
    "MinCUDALinuxRamMiB": 32768,
    "RootEbsVolumeSizeGiB": 300,
    "RootEbsVolumeIops": 3000,
    "RootEbsVolumeThroughputMiB": 125,
}


def index_of(cloud, bucket):
    return cloud.client("s3").get_object(Bucket=bucket, Key=INDEX_KEY)["Body"].read()


def farm_exists(cloud, farm):
    return farm.outputs["FarmId"] in cloud.state.records["farm"]


@pytest.mark.long
def test_cdk_deploys_updates_and_destroys_without_touching_the_channel(cloud, user):
    user.configure("stack_name: Life")
    user.deploy()
    first = Farm.of(cloud, "Life")
    cloud.client("s3").put_object(Bucket=first.bucket, Key=INDEX_KEY, Body=b"populated")

    user.configure(EVERYTHING.replace("Everything", "Life").replace("standby_workers: 1", ""))
    user.deploy()
    second = Farm.of(cloud, "Life")
    assert first.outputs.items() <= second.outputs.items()
    assert second.fleet()["maxWorkerCount"] == 2
    assert second.outputs["MonitorUrl"].startswith("vision.us-west-2.")

    user.destroy()
    assert not farm_exists(cloud, second)
    assert cloud.state.find("monitor") == []
    assert index_of(cloud, first.bucket) == b"populated"

    # The initializer runs again only for a new stack, so that is the redeploy that matters.
    user.configure(f"stack_name: Life\nbucket: s3://{first.bucket}/")
    user.deploy()
    assert index_of(cloud, first.bucket) == b"populated"


def test_a_missing_bucket_rolls_back_with_its_name(cloud):
    stack = apply_template(cloud, "NoBucket", json.dumps(synthesize("bucket: absent-bucket")))
    assert stack["StackStatus"] == "ROLLBACK_COMPLETE"
    assert "The bucket absent-bucket doesn't exist" in failures(cloud, "NoBucket")


def test_a_cpu_fleet_can_become_a_gpu_fleet(cloud):
    before = deploy(cloud, "stack_name: Kind\nfleets: {a: {gpus: []}}")
    after = deploy(cloud, "stack_name: Kind\nfleets: {a: {gpus: [l4]}}", update=True)
    assert after.outputs["FleetIdA"] != before.outputs["FleetIdA"]
    assert len(cloud.state.find("fleet", farmId=after.outputs["FarmId"])) == 1


@pytest.mark.long
def test_a_budget_stops_both_queues_when_spent_and_when_expired(cloud):
    def reasons():
        queues = [cloud.client("deadline").get_queue(**farm.ids(q)) for q in ("Cuda", "Build")]
        return [queue.get("blockedReason") for queue in queues]

    farm = deploy(cloud, "stack_name: Budget\nbudget: 100")
    job = farm.submit(step("Long", "echo started; sleep 600"))
    job.wait_for_line("started")
    assert reasons() == [None, None]
    farm.spend(90)
    assert job.wait() == "CANCELED"
    farm.spend(10, "Build")
    assert reasons() == ["BUDGET_THRESHOLD_REACHED"] * 2

    deploy(cloud, "stack_name: Budget\nbudget: {usd: 500, until: 2025-01-01}", update=True)
    assert reasons() == ["NO_BUDGET_CONFIGURED"] * 2
    deploy(cloud, "stack_name: Budget", update=True)
    assert reasons() == [None, None]


@pytest.mark.long
def test_adding_a_budget_spares_running_tasks(cloud, monkeypatch):
    job = deploy(cloud, "stack_name: Late").submit(step("Long", "echo started; sleep 8"))
    job.wait_for_line("started")
    call = cloud.api.call

    def slow_to_create_budgets(operation, request):
        time.sleep(2 if operation == "CreateBudget" else 0)
        return call(operation, request)

    monkeypatch.setattr(cloud.api, "call", slow_to_create_budgets)
    deploy(cloud, "stack_name: Late\nbudget: 100", update=True)
    assert job.wait() == "SUCCEEDED"


def test_the_console_template_has_the_samples_parameters_grouped_and_constrained():
    template = yaml.safe_load(CONSOLE_TEMPLATE)
    parameters = template["Parameters"]
    assert parameters.keys() == SAMPLE_PARAMETERS.keys()
    for name, default in SAMPLE_PARAMETERS.items():
        assert default in (None, parameters[name]["Default"]), name
        assert parameters[name].keys() & {
            "AllowedPattern",
            "AllowedValues",
            "MaxValue",
            "MaxLength",
        }
    form = template["Metadata"]["AWS::CloudFormation::Interface"]
    grouped = [name for group in form["ParameterGroups"] for name in group["Parameters"]]
    assert sorted(grouped) == sorted(form["ParameterLabels"]) == sorted(parameters)
    assert "bootstrap" not in CONSOLE_TEMPLATE.lower()


def test_the_console_template_deploys_updates_and_deletes(cloud):
    apply_template(cloud, "Console", CONSOLE_TEMPLATE)
    farm = Farm.of(cloud, "Console")
    assert json.loads(index_of(cloud, farm.bucket))["packages"] == {}

    names = [name for name in SAMPLE_PARAMETERS if name.endswith(("Name", "Description"))][1:]
    changed = {name: f"my {name}" for name in names} | {
        "ProdCondaChannels": "one two",
        "CUDALinuxInstanceMarketType": "spot",
        "MaxCUDALinuxWorkerCount": 3,
        "MinCUDALinuxVcpu": 8,
        "MaxCUDALinuxVcpu": 32,
        "MinCUDALinuxRamMiB": 65536,
        "RootEbsVolumeSizeGiB": 500,
        "RootEbsVolumeIops": 4000,
        "RootEbsVolumeThroughputMiB": 250,
    }
    stack = apply_template(cloud, "Console", CONSOLE_TEMPLATE, changed, update=True)
    assert stack["StackStatus"] == "UPDATE_COMPLETE"
    deadline, fleet = cloud.client("deadline"), farm.fleet()
    for prefix, resource in (
        ("Farm", deadline.get_farm(farmId=farm.outputs["FarmId"])),
        ("ProdQueue", deadline.get_queue(**farm.ids())),
        ("PackageBuildQueue", deadline.get_queue(**farm.ids("Build"))),
    ):
        assert resource["displayName"] == f"my {prefix}Name"
        assert resource["description"] == f"my {prefix}Description"
    assert (fleet["displayName"], fleet["maxWorkerCount"]) == ("my CUDALinuxFleetName", 3)
    ec2 = fleet["configuration"]["serviceManagedEc2"]
    instance = ec2["instanceCapabilities"]
    assert ec2["instanceMarketOptions"] == {"type": "spot"}
    assert (instance["vCpuCount"], instance["memoryMiB"]) == ({"min": 8, "max": 32}, {"min": 65536})
    assert instance["rootEbsVolume"] == {"sizeGiB": 500, "iops": 4000, "throughputMiB": 250}
    environment = deadline.get_queue_environment(
        **farm.ids(), queueEnvironmentId=farm.outputs["CondaEnvironmentId"]
    )
    assert f'"s3://{farm.bucket}/Conda/Default one two"' in environment["template"]

    cloud.client("cloudformation").delete_stack(StackName="Console")
    wait_for(lambda: not farm_exists(cloud, farm), what="the farm to go")
    assert index_of(cloud, farm.bucket)


def test_the_console_template_uses_a_named_bucket_and_creates_none(cloud):
    s3 = cloud.client("s3")
    s3.create_bucket(Bucket="mine", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    before = len(s3.list_buckets()["Buckets"])
    apply_template(cloud, "Own", CONSOLE_TEMPLATE, {"JobAttachmentsBucketName": "mine"})
    assert Farm.of(cloud, "Own").outputs["CondaChannel"] == "s3://mine/Conda/Default"
    assert len(s3.list_buckets()["Buckets"]) == before
    assert index_of(cloud, "mine")


@pytest.mark.parametrize(
    "parameters",
    [{"JobAttachmentsBucketName": "s3://mine"}, {"ProdCondaChannels": 'a"\nb'}],
)
def test_the_console_form_refuses_bad_values(cloud, parameters):
    with pytest.raises(Exception, match=next(iter(parameters))):
        apply_template(cloud, "Refused", CONSOLE_TEMPLATE, parameters)
