"""Which farm a command uses, when nothing names one."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.farms import deploy

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.fixture(scope="module", autouse=True)
def mine(cloud):
    return deploy(cloud, "stack_name: Mine")


@pytest.fixture
def usual(cloud):
    """A farm with the default name, for as long as the test lasts."""
    farm = deploy(cloud)
    yield farm
    cloud.client("cloudformation").delete_stack(StackName="CudaFarm")
    cloud.client("cloudformation").get_waiter("stack_delete_complete").wait(
        StackName="CudaFarm", WaiterConfig={"Delay": 0.1, "MaxAttempts": 600}
    )


def write_aws_file(user, name, text):
    (user.home / ".aws" / name).parent.mkdir(parents=True, exist_ok=True)
    (user.home / ".aws" / name).write_text(text)


def stack_in_use(user, *options, **settings):
    return json.loads(user.cuda_farm("status", "--json", *options, **settings))["stack"]


@pytest.mark.long
def test_it_is_found_from_any_folder_whatever_its_name_region_and_profile(user):
    write_aws_file(
        user, "credentials", "[work]\naws_access_key_id=test\naws_secret_access_key=test"
    )
    user.environment |= NO_KEYS | {"AWS_DEFAULT_REGION": "sa-east-1"}
    user.cuda_farm("use", "--stack", "Mine", "--region", "us-west-2", "--profile", "work")
    output = user.cuda_farm("run", "gpu_test", "--detach", cwd=user.home)
    assert output.startswith("Farm: Mine in us-west-2, with the profile work, your default\n")
    user.configure("region: us-west-2")
    assert "No AWS credentials" in user.cuda_farm("status", expect=1)


@pytest.mark.long
def test_a_stack_of_the_default_name_wins_and_down_asks_for_its_name(cloud, usual, user):
    assert "Warning: CudaFarm in us-west-2 has the default name" in user.cuda_farm(
        "use", "--stack", "Mine"
    )
    assert (stack_in_use(user), stack_in_use(user, "--stack", "Mine")) == ("CudaFarm", "Mine")
    for options, answer in ((["--yes"], ""), ([], "y\n")):
        output = user.cuda_farm("down", *options, input=answer, expect=1)
        assert "would delete CudaFarm in us-west-2, but your default farm is Mine" in output
        assert output.endswith("Nothing was deleted. Name the farm to delete with --stack NAME.\n")
    assert "Deleted CudaFarm." in user.cuda_farm("down", input="CudaFarm\n")
    assert stack_in_use(user) == "Mine"


@pytest.mark.long
def test_up_and_down_never_take_it_and_down_forgets_it(cloud, user):
    deploy(cloud, "stack_name: Brief")
    user.cuda_farm("use", "--stack", "Brief")
    assert "Stack CudaFarm: not deployed yet" in user.cuda_farm("doctor")
    refusal = user.cuda_farm("down", "--yes", expect=1)
    assert refusal.endswith("To delete that one: cuda-farm down --stack Brief --region us-west-2\n")
    user.cuda_farm("down", "--stack", "Brief", "--yes")
    assert "There is no stack named CudaFarm" in user.cuda_farm("status", expect=1)


def test_a_profile_from_aws_login_works_and_its_end_is_named(user):
    session = "arn:aws:iam::000000000000:user/me"
    write_aws_file(user, "config", f"[default]\nlogin_session = {session}")
    options = ("run", "gpu_test", "--detach", "--stack", "Mine")
    assert "Sign in again (`aws login`" in user.cuda_farm(*options, env=NO_KEYS, expect=1)
    keys = {
        "accessKeyId": "test",
        "secretAccessKey": "test",
        "sessionToken": "",
        "accountId": "0" * 12,
    }
    keys["expiresAt"] = f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"
    token = {"accessToken": keys, "refreshToken": "r", "dpopKey": "k", "clientId": "c"}
    name = hashlib.sha256(session.encode()).hexdigest()
    write_aws_file(user, f"login/cache/{name}.json", json.dumps(token))
    assert "Submitted" in user.cuda_farm(*options, env=NO_KEYS)
