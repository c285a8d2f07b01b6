"""CudaFarm as a library: twice, in a stack that holds other things too."""

import json

import pytest
from aws_cdk import App, LegacyStackSynthesizer, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_s3 as s3
from cfnlint.api import ManualArgs, lint

from cuda_farm import FarmError
from cuda_farm.constructs import CudaFarm, FarmConfig, FleetConfig
from stacks.farm_stack import FarmStack
from tests.farms import Farm, apply_template, step


def new_app(folder):
    return App(outdir=str(folder), builtin_cloud_formation_validation=False)


def template_of(stack):
    return stack.node.root.synth().get_stack_by_name(stack.stack_name).template


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    app = new_app(tmp_path_factory.mktemp("app"))
    stack = Stack(app, "Lab", synthesizer=LegacyStackSynthesizer())
    gpu = CudaFarm(stack, "Gpu")
    small = FarmConfig(name="Small", fleets={"cuda": FleetConfig(gpus=["t4"])})
    CudaFarm(stack, "Small", config=small, bucket=s3.Bucket(stack, "Files"))
    s3.Bucket(stack, "Scans", bucket_name="lab-scans").grant_read(gpu.queues["cuda"])
    analyst = iam.Role(stack, "Analyst", assumed_by=iam.AccountRootPrincipal())
    gpu.bucket.grant_read(analyst, "DeadlineCloud/*")
    assert gpu.roles["cuda"] is gpu.queues["cuda"].grant_principal
    return template_of(stack)


@pytest.fixture(scope="module")
def lab(cloud, template):
    assert apply_template(cloud, "Lab", json.dumps(template))["StackStatus"] == "CREATE_COMPLETE"
    outputs = Farm.of(cloud, "Lab").outputs
    return {
        name: Farm(cloud, {key.removeprefix(name): value for key, value in outputs.items()})
        for name in ("Gpu", "Small")
    }


@pytest.mark.long
def test_the_template_is_valid(template):
    findings = lint(json.dumps(template), config=ManualArgs(regions=["us-west-2"]))
    assert [finding for finding in findings if finding.rule.severity == "error"] == []


@pytest.mark.long
def test_a_grant_reaches_only_that_farms_jobs(cloud, lab):
    cloud.client("s3").put_object(Bucket="lab-scans", Key="a", Body=b"scan")
    assert lab["Gpu"].as_queue("Cuda", "s3").get_object(Bucket="lab-scans", Key="a")["Body"].read()
    with pytest.raises(Exception, match="AccessDenied"):
        lab["Small"].as_queue("Cuda", "s3").get_object(Bucket="lab-scans", Key="a")


@pytest.mark.long
def test_the_command_runs_jobs_on_the_farm_that_is_chosen(lab, user):
    here = {"cwd": user.home}
    refusal = user.cuda_farm("run", "gpu_test", "--stack", "Lab", expect=1, **here)
    assert refusal.endswith("holds 2 farms. Choose one with --farm: Gpu, Small.\n")
    user.run(*lab["Small"].outputs["UseCommand"].split(), **here)
    output = user.cuda_farm("run", "gpu_test", **here)
    assert output.startswith("Farm: Small of Lab in us-west-2, your default\n")
    assert "GPU 0: Tesla T4" in output
    refusal = user.cuda_farm("run", "gpu_test", "--farm", "gpu", "--gpus", "4", expect=1, **here)
    assert "Add this to the farm's fleets in the app of Lab" in refusal


@pytest.mark.parametrize("command", [["up", "--skip-doctor"], ["down", "--yes"]])
def test_up_and_down_refuse_it(lab, user, command):
    output = user.cuda_farm(*command, "--stack", "Lab", expect=1)
    assert "cuda-farm didn't deploy it, and would delete the rest of it" in output


@pytest.mark.long
def test_they_also_refuse_our_stack_with_something_added(cloud, user, tmp_path):
    stack = FarmStack(new_app(tmp_path), config=FarmConfig(stack_name="Added"))
    s3.Bucket(stack, "Results")
    apply_template(cloud, "Added", json.dumps(template_of(stack)))
    job = Farm.of(cloud, "Added").submit(step("Long", "sleep 600"))
    for command in (["up", "--skip-doctor"], ["down", "--yes"]):
        output = user.cuda_farm(*command, "--stack", "Added", expect=1)
        assert "also holds Results" in output
    assert job.status != "CANCELED"


def test_two_buckets_are_refused(tmp_path):
    stack = Stack(new_app(tmp_path), "Two")
    with pytest.raises(FarmError, match="can't also name a bucket"):
        CudaFarm(stack, "Gpu", config=FarmConfig(bucket="mine"), bucket=s3.Bucket(stack, "Files"))
