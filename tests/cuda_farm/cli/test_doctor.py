import json
import shutil
import sys
from pathlib import Path

import pytest

from cuda_farm.project import cdk
from tests.farms import deploy
from tests.rehearsal.workstation import credential_variables
from tests.templates import EVERYTHING, build

GPUS = "Quota OnDemand G instance GPUs per region"
MONITOR = EVERYTHING[EVERYTHING.index("monitor:") : EVERYTHING.index("tags:")]


@pytest.fixture(scope="module", autouse=True)
def farms(cloud):
    """Two GPUs in this farm, and three in another. One item a page."""
    deploy(cloud, "fleets: {cuda: {max_workers: 2}}")
    deploy(cloud, f"stack_name: Other\nfleets: {{a, b, c, d: {{market: spot}}}}\n{MONITOR}")
    cloud.api.page_size = 1


def line_about(output, subject):
    [line] = [line for line in output.splitlines() if subject in line]
    return " ".join(line.split())


def test_a_deployed_fleet_is_counted_once(cloud, user, monkeypatch):
    monkeypatch.setitem(cloud.state.quotas, "on-demand GPUs", 5)
    user.configure("fleets: {cuda: {max_workers: 2}}")
    output = user.cuda_farm("doctor")
    assert (
        line_about(output, GPUS) == f"ok {GPUS}: 5 allowed, 2 needed, 5 with what is already there"
    )
    assert "Spot" not in output
    assert line_about(output, "OnDemand vCPUs").startswith("warning")


def test_a_short_quota_comes_with_the_number_command_and_link(cloud, user, monkeypatch):
    monkeypatch.setitem(cloud.state.quotas, "on-demand GPUs", 5)
    user.configure("fleets: {cuda: {max_workers: 2, gpus_per_worker: 4}}")
    output = user.cuda_farm("doctor", expect=1)
    assert line_about(output, GPUS).startswith(f"failed {GPUS}: 5 allowed, 8 needed, 11 with")
    assert (
        "aws service-quotas request-service-quota-increase --service-code deadline "
        "--quota-code L-5D6BA491 --desired-value 11 --region us-west-2"
    ) in output
    assert "console.aws.amazon.com/servicequotas/home/services/deadline/quotas/L-5D6BA491" in output


def test_a_fleet_that_is_being_replaced_still_counts(user):
    user.configure("fleets: {renamed: {max_workers: 2}}")
    assert "2 needed, 7 with" in line_about(user.cuda_farm("doctor"), GPUS)


def test_a_third_farm_and_a_second_monitor_are_refused(cloud, user, monkeypatch):
    monkeypatch.setitem(cloud.state.quotas, "farms", 2)
    user.configure(f"stack_name: Third\n{MONITOR}")
    output = user.cuda_farm("doctor", expect=1)
    assert line_about(output, "Farms per region").startswith("failed")
    assert line_about(output, "Monitor:").startswith("failed")
    assert "2 of the checks failed" in output


@pytest.mark.parametrize(
    ("allow", "reason"),
    [
        (["cloudformation:*", "deadline:*"], "you may not call GetServiceQuota"),
        (["cloudformation:*", "servicequotas:*"], "you may not call ListFarms"),
        (["deadline:*", "servicequotas:*"], "can't be told from the region's others"),
    ],
)
def test_a_check_that_is_not_permitted_is_unknown(cloud, user, allow, reason):
    name = "".join(action[:4] for action in allow)
    output = user.cuda_farm(
        "doctor", env=credential_variables(cloud.aws.create_user(name, allow=allow))
    )
    assert line_about(output, GPUS).startswith("unknown")
    assert reason in line_about(output, GPUS)
    assert "Ready to deploy" not in output


@pytest.mark.long
def test_the_bucket_must_exist_in_the_region(cloud, user):
    for name, region in (("near", "us-west-2"), ("far", "eu-west-1")):
        cloud.client("s3", region_name=region).create_bucket(
            Bucket=name, CreateBucketConfiguration={"LocationConstraint": region}
        )
    stranger = credential_variables(cloud.aws.create_user("stranger", allow=["deadline:*"]))
    for bucket, env, code, verdict in (
        ("near", {}, 0, "ok Bucket near: exists"),
        ("far", {}, 1, "failed Bucket far: in eu-west-1"),
        ("absent", {}, 1, "failed Bucket absent: doesn't exist"),
        ("near", stranger, 0, "unknown Bucket near"),
    ):
        user.configure(f"bucket: {bucket}")
        assert line_about(user.cuda_farm("doctor", env=env, expect=code), "Bucket").startswith(
            verdict
        )


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "No AWS credentials"),
        ({"AWS_REGION": "sa-east-1"}, "has no Deadline Cloud"),
        ({"PATH": str(Path(sys.executable).parent)}, "Node.js: not found"),
    ],
)
def test_what_is_missing_is_named(user, env, message):
    assert line_about(user.cuda_farm("doctor", env=env, expect=1), message).startswith("failed")


def test_an_old_cdk_gives_way_to_npx(tmp_path, monkeypatch):
    (tmp_path / "cdk").write_text("#!/bin/sh\necho '2.100.0 (build 1)'\n")
    (tmp_path / "cdk").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert cdk.cdk_command() == [shutil.which("npx"), "--yes", f"aws-cdk@{cdk.CDK_VERSION}"]


def test_our_cdk_version_is_the_one_that_the_library_asks_for(tmp_path):
    build("", console=False, folder=tmp_path)[0].synth()
    assert (
        json.loads((tmp_path / "manifest.json").read_text())["minimumCliVersion"] == cdk.CDK_VERSION
    )
