import ast
import json

import pytest
import yaml
from openjd.model import decode_environment_template

from cuda_farm.config.host_script import DEFAULT_SCRIPT
from cuda_farm.constructs.channel import INITIALIZER_SOURCE
from cuda_farm.farm.ownership import is_ours
from tests.templates import EVERYTHING, resources, synthesize

PINNED = {
    "Bucket83908E77": "AWS::S3::Bucket",
    "Farm": "AWS::Deadline::Farm",
    "CudaQueueEFF94896": "AWS::Deadline::Queue",
    "BuildQueue6A23978C": "AWS::Deadline::Queue",
    "GpuFleetCuda230BD986": "AWS::Deadline::Fleet",
    "CudaQueueCondaEnvironment93FFBB1B": "AWS::Deadline::QueueEnvironment",
    "CudaQueueBudget9EEAFDD2": "AWS::Deadline::Budget",
    "BuildQueueBudget16CFF0A5": "AWS::Deadline::Budget",
    "GpuFleetCudaServesCudaQueue3713F35F": "AWS::Deadline::QueueFleetAssociation",
    "GpuFleetCudaServesBuildQueueDDA3C316": "AWS::Deadline::QueueFleetAssociation",
    "CpuFleetCpu87010BB8": "AWS::Deadline::Fleet",
    "Monitor5337499C": "AWS::Deadline::Monitor",
}


def fleet(template, name):
    [found] = [f for f in resources(template, "::Fleet").values() if f["DisplayName"] == name]
    return found


def ec2(template, name):
    return fleet(template, name)["Configuration"]["ServiceManagedEc2"]


@pytest.mark.parametrize("console", [False, True])
def test_the_ids_of_stateful_resources_never_change(console):
    """A new logical ID replaces the resource, and with it the user's jobs, files or spend."""
    found = synthesize(EVERYTHING, console=console)["Resources"]
    assert {key: found.get(key, {}).get("Type") for key in PINNED} == PINNED


def test_the_default_fleet_is_that_of_the_aws_sample_with_whole_gpus():
    template = synthesize()
    properties = fleet(template, "CUDA Linux Fleet")
    assert (properties["MinWorkerCount"], properties["MaxWorkerCount"]) == (0, 1)
    assert ec2(template, "CUDA Linux Fleet") == {
        "InstanceCapabilities": {
            "AcceleratorCapabilities": {
                "Count": {"Min": 1, "Max": 1},
                "Selections": [
                    {"Name": "a10g", "Runtime": "latest"},
                    {"Name": "l4", "Runtime": "latest"},
                ],
            },
            "CpuArchitectureType": "x86_64",
            "ExcludedInstanceTypes": [
                *("g6f.large", "g6f.xlarge", "g6f.2xlarge", "g6f.4xlarge", "gr6f.4xlarge")
            ],
            "MemoryMiB": {"Min": 32768},
            "OsFamily": "LINUX",
            "RootEbsVolume": {"Iops": 3000, "SizeGiB": 300, "ThroughputMiB": 125},
            "VCpuCount": {"Min": 4, "Max": 16},
        },
        "InstanceMarketOptions": {"Type": "on-demand"},
    }


def test_the_default_stack_has_nothing_that_was_not_asked_for():
    template = synthesize()
    types = [resource["Type"] for resource in template["Resources"].values()]
    assert sorted(name.split("::")[2] for name in types if "Deadline" in name) == [
        *("Farm", "Fleet", "Queue", "Queue", "QueueEnvironment"),
        *("QueueFleetAssociation", "QueueFleetAssociation"),
    ]
    assert set(template) == {"Description", "Resources", "Outputs"}
    assert "DefaultBudgetAction" not in json.dumps(template)
    assert "Expiration" not in json.dumps(template)


def test_a_created_bucket_is_private_encrypted_and_kept():
    found = synthesize()["Resources"]
    kept = {r["Type"] for r in found.values() if r.get("DeletionPolicy") == "Retain"}
    assert kept == {"AWS::S3::Bucket", "AWS::S3::BucketPolicy"}
    bucket = found["Bucket83908E77"]["Properties"]
    assert list(bucket["PublicAccessBlockConfiguration"].values()) == [True] * 4
    assert "AES256" in json.dumps(bucket["BucketEncryption"])
    [rule] = bucket["LifecycleConfiguration"]["Rules"]
    assert rule["AbortIncompleteMultipartUpload"] == {"DaysAfterInitiation": 7}


def test_job_files_expire_on_request_but_never_the_channel():
    [bucket] = resources(synthesize(EVERYTHING), "S3::Bucket").values()
    rules = [r for r in bucket["LifecycleConfiguration"]["Rules"] if "ExpirationInDays" in r]
    assert {rule["Prefix"]: rule["ExpirationInDays"] for rule in rules} == {
        "DeadlineCloud/": 90,
        "DeadlineCloudPkgBld/": 90,
    }


def test_the_users_own_bucket_is_left_alone():
    assert "AWS::S3::" not in json.dumps(synthesize("bucket: mine"))


def test_the_initializer_is_the_tested_file():
    [function] = resources(synthesize(), "Lambda::Function").values()
    _docstring, *statements = ast.parse(INITIALIZER_SOURCE.read_text()).body
    deployed = ast.parse(function["Code"]["ZipFile"]).body
    assert list(map(ast.dump, deployed)) == list(map(ast.dump, statements))


@pytest.mark.parametrize(
    ("text", "channels"),
    [("", " deadline-cloud conda-forge"), ("conda_channels: []", "")],
)
def test_the_queue_environment_is_valid_and_lists_the_farms_channel_first(text, channels):
    [environment] = resources(synthesize(f"bucket: mine\n{text}"), "QueueEnvironment").values()
    template = decode_environment_template(template=yaml.safe_load(environment["Template"]))
    assert {parameter.name: parameter.default for parameter in template.parameterDefinitions} == {
        "CondaPackages": "",
        "CondaChannels": f"s3://mine/Conda/Default{channels}",
        "CondaRefreshMinutes": 5,
    }


def test_fleets_that_differ_declare_their_gpu_memory_or_that_they_have_no_gpu():
    def declared(template, name):
        capabilities = ec2(template, name)["InstanceCapabilities"]
        return capabilities.get("CustomAmounts") or capabilities.get("CustomAttributes")

    mixed = synthesize(EVERYTHING)
    assert declared(mixed, "big") == [{"Name": "amount.cudafarm.gpu.gib", "Min": 48}]
    assert declared(mixed, "small") == [{"Name": "amount.cudafarm.gpu.gib", "Min": 16}]
    assert declared(mixed, "cpu") == [{"Name": "attr.cudafarm.gpu", "Values": ["none"]}]
    assert declared(synthesize("fleets: {a: {}, b: {market: spot}}"), "b") is None


@pytest.mark.parametrize("console", [False, True])
def test_no_fleet_takes_a_fraction_of_a_gpu(console):
    template = synthesize(EVERYTHING, console=console)
    capabilities = [
        f["Configuration"]["ServiceManagedEc2"]["InstanceCapabilities"]
        for f in resources(template, "::Fleet").values()
    ]
    with_l4 = [each for each in capabilities if '"l4"' in json.dumps(each)]
    assert ["g6f.2xlarge" in each["ExcludedInstanceTypes"] for each in with_l4] == [True, True]


def test_fleet_options_reach_the_template():
    template = synthesize(EVERYTHING)
    assert ec2(template, "CUDA Linux Fleet")["AutoScalingConfiguration"] == {
        "StandbyWorkerCount": 1,
        "WorkerIdleDurationSeconds": 600,
    }
    assert ec2(template, "big")["PersistentVolumeConfiguration"] == {
        "LastUsedTtlHours": 168,
        "MountPath": "/mnt/deadline-persistent",
        "SizeGiB": 200,
    }
    assert fleet(template, "small")["HostConfiguration"] == {
        "ScriptBody": DEFAULT_SCRIPT + 'dnf install -y "${PACKAGE:-git-lfs}"\n',
        "ScriptTimeoutSeconds": 300,
    }
    eight = ec2(template, "eight")["InstanceCapabilities"]["AcceleratorCapabilities"]
    assert eight["Count"] == {"Min": 8, "Max": 8}
    assert {selection["Runtime"] for selection in eight["Selections"]} == {"grid:r580"}
    assert "AcceleratorCapabilities" not in ec2(template, "cpu")["InstanceCapabilities"]
    assert len(resources(template, "QueueFleetAssociation")) == 9


def test_a_cache_volume_is_as_fast_as_the_disk_if_its_size_allows():
    fast = "disk_iops: 8000, disk_throughput_mib: 1000"
    template = synthesize(
        f"fleets: {{a: {{cache_volume_gib: 100, {fast}}}, b: {{cache_volume_gib: 2, {fast}}}}}"
    )
    volumes = [ec2(template, name)["PersistentVolumeConfiguration"] for name in "ab"]
    assert [(v.get("Iops"), v["ThroughputMiB"]) for v in volumes] == [(8000, 1000), (None, 750)]


def test_each_queue_and_fleet_has_a_role_of_its_own():
    template = synthesize(EVERYTHING)
    owners = resources(template, "::Queue") | resources(template, "::Fleet")
    assert len({json.dumps(owner["RoleArn"]) for owner in owners.values()}) == 7


def test_tags_reach_what_is_billed():
    template = synthesize(EVERYTHING)
    for type_name in ("::Farm", "::Queue", "::Fleet", "S3::Bucket"):
        for properties in resources(template, type_name).values():
            assert {"Key": "cost-centre", "Value": "4711"} in properties["Tags"]


def test_every_id_is_an_output():
    assert set(synthesize(EVERYTHING)["Outputs"]) == {
        *("FarmId", "CudaQueueId", "BuildQueueId", "CondaEnvironmentId"),
        *("FleetIdCuda", "FleetIdBig", "FleetIdEight", "FleetIdSmall", "FleetIdCpu"),
        *("CudaBudgetId", "BuildBudgetId", "MonitorId", "MonitorUrl"),
        *("BucketName", "CondaChannel", "NextCommand", "SubmitCommand", "UseCommand"),
    }


@pytest.mark.parametrize("console", [False, True])
def test_up_and_down_know_every_resource_for_ours(console):
    assert [
        key for key in synthesize(EVERYTHING, console=console)["Resources"] if not is_ours(key)
    ] == []
