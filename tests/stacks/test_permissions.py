"""What the deployed roles may do, as judged by the emulator's IAM."""

import json
import sys
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from cuda_farm.core.errors import FarmError
from cuda_farm.core.image_names import USERNAME
from cuda_farm.core.registry import Registry
from tests.farms import deploy, step
from tests.rehearsal.service.state import arn
from tests.rehearsal.shapes import ServiceError

KEYS = {
    "channel": "Conda/Default/noarch/x.conda",
    "cuda files": "DeadlineCloud/Data/x",
    "checkpoints": "DeadlineCloud/Checkpoints/job/x",
    "build files": "DeadlineCloudPkgBld/Data/x",
    "elsewhere": "private/x",
}


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(
        cloud,
        "data: [s3://datasets/scans]\nconda_channels: [s3://datasets/channel]\n"
        "images: [team/trainer, 111122223333.dkr.ecr.eu-west-1.amazonaws.com/shared]\n"
        "secrets: [wandb, 'arn:aws:secretsmanager:us-west-2:000000000000:secret:hub']",
    )


def allowed(call, **request):
    try:
        call(**request)
    except ClientError as error:
        if not error.response["Error"]["Code"].startswith("AccessDenied"):
            raise
        return False
    return True


@pytest.mark.parametrize(
    ("queue", "expected"),
    [
        ("Cuda", {"channel": "r", "cuda files": "rw", "checkpoints": "rwd"}),
        ("Build", {"channel": "rwd", "build files": "rw"}),
    ],
)
def test_each_queue_reads_writes_and_deletes_only_its_own(cloud, farm, queue, expected):
    s3 = farm.as_queue(queue, "s3")
    calls = {"r": s3.get_object, "w": s3.put_object, "d": s3.delete_object}
    for place, key in KEYS.items():
        cloud.client("s3").put_object(Bucket=farm.bucket, Key=key)
        rights = [
            right for right, call in calls.items() if allowed(call, Bucket=farm.bucket, Key=key)
        ]
        assert "".join(rights) == expected.get(place, ""), place


@pytest.mark.long
def test_a_job_on_the_cuda_queue_is_denied_a_write_to_the_channel(cloud, farm):
    program = (
        "import boto3, os, sys; boto3.client('s3').put_object("
        "Bucket=os.environ['DEADLINE_JA_S3_BUCKET'], Key='Conda/Default/noarch/new.conda')"
    )
    publish = step("Publish", "", action={"command": sys.executable, "args": ["-c", program]})
    job = farm.submit(publish, parameters={"CondaChannels": {"string": "deadline-cloud"}})
    assert job.wait() == "FAILED"
    assert any("AccessDenied" in line and "PutObject" in line for line in job.log())
    assert farm.submit(publish, queue="Build").wait() == "SUCCEEDED"


def test_jobs_read_the_listed_data_and_nothing_beside_it(cloud, farm):
    admin = cloud.client("s3")
    admin.create_bucket(
        Bucket="datasets", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    for key in ("scans/a", "scans-private/a", "channel/a"):
        admin.put_object(Bucket="datasets", Key=key)
    s3 = farm.as_queue("Cuda", "s3")
    assert allowed(s3.get_object, Bucket="datasets", Key="scans/a")
    assert allowed(s3.get_object, Bucket="datasets", Key="channel/a")
    assert allowed(s3.list_objects_v2, Bucket="datasets", Prefix="scans/")
    assert not allowed(s3.get_object, Bucket="datasets", Key="scans-private/a")
    assert not allowed(s3.list_objects_v2, Bucket="datasets", Prefix="scans")
    assert not allowed(s3.put_object, Bucket="datasets", Key="scans/b")
    assert not allowed(farm.as_queue("Build", "s3").get_object, Bucket="datasets", Key="scans/a")


def test_jobs_read_the_listed_secrets_only(cloud, farm):
    for name in ("wandb", "wandb-admin", "hub"):
        cloud.client("secretsmanager").create_secret(Name=name, SecretString="x")
    read = farm.as_queue("Cuda", "secretsmanager").get_secret_value
    assert allowed(read, SecretId="wandb")
    assert allowed(read, SecretId="hub")
    assert not allowed(read, SecretId="wandb-admin")
    assert not allowed(farm.as_queue("Build", "secretsmanager").get_secret_value, SecretId="wandb")


@pytest.mark.parametrize(
    ("place", "is_listed"),
    [
        ("us-west-2:000000000000:repository/team/trainer", True),
        ("eu-west-1:111122223333:repository/shared", True),
        ("us-west-2:000000000000:repository/team/trainer-private", False),
    ],
)
def test_jobs_pull_the_listed_images_only(cloud, farm, place, is_listed):
    def may(action):
        with suppress(ServiceError):
            cloud.aws.authorize(role["accessKeyId"], f"ecr:{action}", f"arn:aws:ecr:{place}")
            return True
        return False

    role = cloud.client("deadline").assume_queue_role_for_user(**farm.ids())["credentials"]
    assert [may("BatchGetImage"), may("GetDownloadUrlForLayer")] == [is_listed] * 2
    assert not may("PutImage")


def test_only_a_queue_with_images_logs_in_to_ecr(farm):
    def login(queue):
        image = "000000000000.dkr.ecr.us-west-2.amazonaws.com/team/trainer:1"
        return Registry(image, {}, lambda _: farm.as_queue(queue, "ecr")).login

    assert login("Cuda")[USERNAME] == "AWS"
    with pytest.raises(FarmError, match="Add team/trainer to `images:` in farm"):
        login("Build")


def test_the_bucket_refuses_plain_http(farm):
    s3 = farm.as_queue("Cuda", "s3")
    assert allowed(s3.list_objects_v2, Bucket=farm.bucket)
    s3.meta.events.register(
        "before-sign", lambda request, **_: request.headers.add_header("X-Forwarded-Proto", "http")
    )
    assert not allowed(s3.list_objects_v2, Bucket=farm.bucket)


def test_roles_trust_only_their_own_farm(cloud, farm):
    queue_role = cloud.client("deadline").get_queue(**farm.ids())["roleArn"]
    for role in (queue_role, farm.fleet()["roleArn"]):
        with pytest.raises(ServiceError, match="can't assume"):
            cloud.aws.assume(role, source_arn=arn({"farmId": f"farm-{'0' * 32}"}))


@pytest.mark.parametrize(
    "access",
    [
        f"data: {[f's3://bucket-{n:02}/folder' for n in range(30)]}",
        f"data: {[f's3://bucket-{n}/' + 'x' * 400 for n in range(4)]}",
        f"secrets: {[f'secret-{n:02}' for n in range(94)]}",
        f"images: {[f'team/image-{n:02}' for n in range(98)]}",
    ],
    ids=["many", "long", "secrets", "images"],
)
def test_the_most_access_that_is_accepted_fits_in_a_role(cloud, access):
    name = f"Limits{len(cloud.state.find('farm'))}"
    farm = deploy(cloud, f"stack_name: {name}\nnotify: me@example.com\n{access}")
    role = cloud.client("deadline").get_queue(**farm.ids())["roleArn"].split("/")[-1]
    policy = cloud.client("iam").get_role_policy(RoleName=role, PolicyName="Queue")
    longest_bucket = json.dumps(policy["PolicyDocument"], separators=(",", ":")).replace(
        farm.bucket, "b" * 63
    )
    assert len(longest_bucket) <= 10_240
