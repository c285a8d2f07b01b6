import pytest

from tests.farms import deploy


@pytest.fixture(scope="module")
def farm(cloud):
    cloud.apis["sso-admin"].page_size = 1
    return deploy(cloud)


@pytest.fixture
def directory(cloud):
    cloud.directory.instances.clear()
    return cloud.directory


def member(cloud, farm, principal_id):
    members = cloud.client("deadline").list_farm_members(farmId=farm.outputs["FarmId"])["members"]
    [found] = [item for item in members if item["principalId"] == principal_id]
    return found["principalType"], found["membershipLevel"]


def test_a_user_is_found_by_name_or_email_and_is_an_owner_by_default(cloud, farm, user, directory):
    user_id = directory.add(directory.enable(), "User", "researcher", "researcher@example.com")
    assert "need a monitor" in user.cuda_farm("grant", "researcher")
    assert member(cloud, farm, user_id) == ("USER", "OWNER")
    user.cuda_farm("grant", "researcher@example.com", "--level", "Viewer")
    assert member(cloud, farm, user_id) == ("USER", "VIEWER")


def test_a_group_is_found_also_behind_a_user_of_its_name(cloud, farm, user, directory):
    instance = directory.enable()
    team, twin = (directory.add(instance, "Group", name) for name in ("ML team", "ops"))
    directory.add(instance, "User", "ops")
    user.cuda_farm("grant", "ML team")
    user.cuda_farm("grant", "ops", "--group")
    assert member(cloud, farm, team) == member(cloud, farm, twin) == ("GROUP", "OWNER")


def test_what_is_missing_or_ambiguous_is_named(farm, user, directory):
    assert "wasn't found in us-west-2" in user.cuda_farm("grant", "nobody", expect=1)
    directory.enable()
    assert "no user, email address or group named nobody" in user.cuda_farm(
        "grant", "nobody", expect=1
    )
    directory.enable()
    assert "several Identity Center instances" in user.cuda_farm("grant", "nobody", expect=1)


def test_the_monitors_instance_is_used(cloud, user, directory, monkeypatch):
    monkeypatch.setitem(cloud.state.records, "monitor", {})
    directory.enable()
    instance = directory.enable()
    user_id = directory.add(instance, "User", "analyst")
    monitor = f"{{subdomain: team, identity_center_arn: '{instance['InstanceArn']}'}}"
    farm = deploy(cloud, f"stack_name: Seen\nmonitor: {monitor}")
    output = user.cuda_farm("grant", "analyst", "--stack", "Seen")
    assert "https://team.us-west-2.deadlinecloud.amazonaws.com" in output
    assert member(cloud, farm, user_id) == ("USER", "OWNER")
