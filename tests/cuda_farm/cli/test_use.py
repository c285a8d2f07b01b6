import time

import pytest

from tests.farms import apply_template, deploy
from tests.rehearsal.service.state import arn
from tests.rehearsal.workstation import credential_variables

NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud)


def setting(user, name):
    return user.run("deadline", "config", "get", name).strip()


def test_use_sets_the_clients_defaults_and_keeps_its_other_settings(farm, user):
    user.run("deadline", "config", "set", "settings.log_level", "ERROR")
    user.run("cuda-farm", "use")
    assert setting(user, "defaults.farm_id") == farm.outputs["FarmId"]
    assert setting(user, "defaults.queue_id") == farm.outputs["CudaQueueId"]
    assert setting(user, "defaults.farm_region") == "us-west-2"
    assert setting(user, "settings.log_level") == "ERROR"


def test_use_follows_the_file_to_a_second_farm_and_records_the_profile(cloud, farm, user):
    second = deploy(cloud, "stack_name: Second")
    user.configure("stack_name: Second")
    (user.home / ".aws").mkdir()
    (user.home / ".aws/credentials").write_text(
        "[work]\naws_access_key_id = test\naws_secret_access_key = test\n"
    )
    assert "work, instead of" in user.run("cuda-farm", "use", "--profile", "work", env=NO_KEYS)
    assert second.outputs["FarmId"] in user.run("deadline", "farm", "get", env=NO_KEYS)


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["--stack", "Absent"], {}, "There is no stack named Absent in us-west-2."),
        (["--region", "eu-west-1"], {}, "CudaFarm in eu-west-1. There is one in us-west-2"),
        ([], {"AWS_REGION": "us-west-1"}, "region = us-west-1, which has no Deadline Cloud"),
        (["--region", "us-west-1"], {}, "The command line: region = us-west-1: not a region"),
        (["--profile", "absent"], {}, "The config profile (absent) could not be found."),
        ([], NO_KEYS, "No AWS credentials were found."),
        ([], {"AWS_ACCESS_KEY_ID": "AKIAUNKNOWN"}, "AWS doesn't recognize your credentials."),
    ],
)
def test_each_failure_gets_one_line(farm, user, arguments, env, message):
    [line] = user.run("cuda-farm", "use", *arguments, env=env, expect=1).splitlines()
    assert message in line
    assert not (user.home / ".deadline/config").exists()


def test_a_denied_call_is_named(cloud, farm, user):
    env = credential_variables(cloud.aws.create_user("intern", allow=["s3:ListBucket"]))
    [line] = user.run("cuda-farm", "use", env=env, expect=1).splitlines()
    assert "AWS denied DescribeStacks" in line


def test_expired_credentials_are_named(cloud, farm, user):
    role = cloud.client("deadline").get_queue(**farm.ids())["roleArn"]
    expired = cloud.aws.assume(role, source_arn=arn({"farmId": farm.outputs["FarmId"]}), seconds=0)
    time.sleep(0.01)
    output = user.run("cuda-farm", "use", env=credential_variables(expired), expect=1)
    assert output.startswith("Error: Your AWS credentials have expired.")


def test_keys_in_the_environment_that_state_their_expiry_are_named_too(user):
    env = {"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}
    [line] = user.run("cuda-farm", "use", env=env, expect=1).splitlines()
    assert line.startswith("Error: Your AWS credentials have expired.")


def test_someone_elses_stack_is_not_taken_for_a_farm(cloud, user):
    apply_template(cloud, "Other", "Resources: {Logs: {Type: 'AWS::Logs::LogGroup'}}")
    assert "holds no farm" in user.run("cuda-farm", "use", "--stack", "Other", expect=1)
