"""Where a job's price comes from, and the cap that needs it. Every rate here is made up."""

import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from cuda_farm import Farm, FarmError
from cuda_farm.farm import aggregation, past_prices
from cuda_farm.jobs.events import Notice
from cuda_farm.jobs.planning import price
from tests.farms import deploy
from tests.rehearsal.aws import ADMIN
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import credential_variables
from tests.templates import config_from, synthesize

START = "StartSessionsStatisticsAggregation"
MIXED = """
stack_name: Mixed
fleets:
  small-one: {gpus: [l4], usd_per_hour: 0.8}
  big: {gpus: [l40s], usd_per_hour: $2.50}
  tiny: {gpus: [t4]}
  paused: {gpus: [rtx-pro-server-6000], max_workers: 0}
"""
LAB = """
stack_name: Lab
fleets:
  free: {market: on-premises, gpu_memory_gib: 12}
  metered: {market: on-premises, gpu_memory_gib: 48, usd_per_hour: 0.07}
"""


@pytest.fixture(scope="module")
def farm(cloud):
    cloud.autoscaler.paused = True
    return deploy(cloud)


@pytest.fixture(scope="module")
def mixed(cloud):
    cloud.autoscaler.paused = True
    return deploy(cloud, MIXED)


@pytest.fixture(autouse=True)
def sign_in(cloud, tmp_path, monkeypatch):
    """In a folder with no farm.yaml."""

    def sign_in(credentials):
        for name, value in (cloud.environment | credential_variables(credentials)).items():
            if value is not None:
                monkeypatch.setenv(name, value)

    (tmp_path / "lab").mkdir()
    monkeypatch.chdir(tmp_path / "lab")
    Path("train.py").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setattr(aggregation, "FIRST_PAUSE_SECONDS", 0.02)
    cloud.statistics.reset()
    cloud.statistics.seconds = 0.03
    cloud.api.calls.clear()
    sign_in(ADMIN)
    return sign_in


@pytest.fixture
def use(cloud, farm):
    def use(usd_per_hour, instance_type="g6.xlarge", *, days_ago=2, hours=3, **fields):
        cloud.statistics.add_usage(
            fleetId=farm.outputs["FleetIdCuda"],
            instanceType=instance_type,
            start=datetime.now(UTC) - timedelta(days=days_ago),
            hours=hours,
            usd_per_hour=usd_per_hour,
            **fields,
        )

    return use


def run(stack=None, **options):
    """Returns the job or the preview, and what was said."""
    events = []
    made = Farm(stack=stack).run("train.py", on_event=events.append, **options)
    return made, "\n".join(event.text for event in events if isinstance(event, Notice))


def dry(stack=None, **options):
    return run(stack, dry_run=True, **options)[1]


def submitted(cloud, farm, name):
    job = cloud.client("deadline").get_job(**farm.latest_job().ids)
    return float(job["parameters"][name]["float"])


def days_later(monkeypatch, days):
    clock = SimpleNamespace(time=lambda: time.time() + days * 86_400, monotonic=time.monotonic)
    monkeypatch.setattr(past_prices, "time", clock)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("0", "usd_per_hour = 0: too small. Use more than 0"),
        ("-1", "usd_per_hour = -1: too small"),
        ("1,10", "usd_per_hour = 1,10: not a price. .* such as 1.10"),
        ("1.10/h", "not a price"),
        ("nan", "not a price"),
        ("[1, 2]", "must be one number"),
    ],
)
def test_a_bad_price_is_refused(typed, message):
    with pytest.raises(FarmError, match=message):
        config_from(f"fleets:\n  cuda:\n    usd_per_hour: {typed}")


@pytest.mark.parametrize("console", [False, True])
def test_a_price_adds_one_output_to_the_stack_and_nothing_else(console):
    priced = synthesize("fleets: {cuda: {usd_per_hour: 1.10}}", console=console)
    assert priced["Outputs"].pop("UsdPerHourCuda") == {"Value": "1.1"}
    assert priced == synthesize(console=console)


@pytest.mark.long
def test_each_farm_of_a_users_stack_has_its_own_price(tmp_path):
    from aws_cdk import App, Stack

    from cuda_farm.constructs.farm import CudaFarm
    from cuda_farm.farm.deployment import Deployment, farms_in

    app = App(outdir=str(tmp_path / "out"))
    stack = Stack(app, "Team")
    for name, usd in {"A": 1, "B": 2}.items():
        CudaFarm(stack, name, config=config_from(f"fleets: {{big-one: {{usd_per_hour: {usd}}}}}"))
    outputs = app.synth().get_stack_by_name("Team").template["Outputs"]
    listed = [{"OutputKey": key, "OutputValue": str(o["Value"])} for key, o in outputs.items()]
    farms = {
        name: Deployment(account=None, stack_name="Team", outputs=own)
        for name, own in farms_in({"Outputs": listed}).items()
    }
    found = {name: each.usd_per_hour(each.fleet_id("big-one")) for name, each in farms.items()}
    assert found == {"A": 1, "B": 2}


@pytest.mark.long
def test_an_unknown_price_is_called_so_and_stops_only_a_cap(cloud, farm):
    def objects():
        return cloud.client("s3").list_objects_v2(Bucket=farm.bucket)["KeyCount"]

    before = objects()
    for dry_run in (True, False):
        with pytest.raises(FarmError, match=r"(?s)no recent use.*`usd_per_hour`.*--usd-per-hour"):
            run(max_cost=5, dry_run=dry_run)
    assert (objects(), cloud.api.calls["CreateJob"]) == (before, 0)
    assert "Price: unknown, since the farm's statistics list no recent use" in run()[1]
    assert submitted(cloud, farm, "UsdPerHour") == 0
    assert cloud.api.calls[START] == 2  # the plain run didn't ask again


def test_the_past_price_is_that_of_the_most_expensive_instance_type(cloud, farm, use):
    use(0.5, hours=100)
    use(1, "g5.xlarge", hours=1)
    use(2, "g5.xlarge", hours=3, days_ago=5)
    use(0.01, "g5.xlarge", usageType="PERSISTENT_VOLUME", hours=40)
    use(9, "g5.4xlarge", days_ago=40)
    assert (
        "Price: $1.75 a worker hour, from the farm's past use of g5.xlarge." in run(max_cost=7)[1]
    )
    assert [submitted(cloud, farm, name) for name in ("UsdPerHour", "MaxCost")] == [1.75, 7]


def test_a_price_that_was_found_is_not_stored_for_a_resume(mixed, monkeypatch):
    from cuda_farm.jobs.remote.destination import OnFarm

    plans = []
    monkeypatch.setattr(OnFarm, "check", lambda _, plan: plans.append(plan))
    dry("Mixed", fleet="big", name="to be stored")
    assert plans[0].values["UsdPerHour"] == 2.5
    assert "to be stored" in json.dumps(plans[0].stored)
    assert "usd" not in json.dumps(plans[0].stored).lower()


@pytest.mark.long
def test_it_is_kept_for_a_day_and_outlasts_a_failure_for_a_month(cloud, use, monkeypatch):
    use(1)
    assert "$1.00" in dry()
    use(3)
    assert "$1.00" in dry()
    assert cloud.api.calls[START] == 1
    days_later(monkeypatch, 2)
    assert "$2.00" in dry()
    cloud.statistics.outcomes.extend(["FAILED"] * 50)
    days_later(monkeypatch, 4)
    assert "$2.00" in dry()
    days_later(monkeypatch, 40)
    assert "Price: unknown, since the farm's statistics couldn't be read" in dry()


def test_a_fleets_past_ends_when_its_market_changes(cloud, farm, use, monkeypatch):
    use(1)
    assert "$1.00" in dry()
    record = cloud.state.records["fleet"][farm.outputs["FleetIdCuda"]]
    market = record["configuration"]["serviceManagedEc2"]["instanceMarketOptions"]
    monkeypatch.setitem(market, "type", "spot")
    monkeypatch.setitem(record, "updatedAt", datetime.now(UTC) - timedelta(days=1))
    assert "Price: unknown" in dry()
    use(0.4, days_ago=0.5)
    assert "$0.40" in dry()


@pytest.mark.long
def test_a_run_does_not_wait_for_slow_statistics_but_keeps_them(cloud, use, monkeypatch):
    use(1)
    monkeypatch.setattr(price, "RUN_WAIT_SECONDS", 0.05)
    cloud.statistics.seconds = 600
    assert "Price: unknown, since the farm's statistics didn't come in time" in run()[1]
    wait_for(lambda: cloud.api.calls["GetSessionsStatisticsAggregation"], what="the request")
    cloud.statistics.finish()
    kept = Path("../settings/cuda-farm/prices")
    wait_for(lambda: any("g6" in f.read_text() for f in kept.glob("[!.]*")), what="the price")
    assert "$1.00" in run()[1]
    assert cloud.api.calls[START] == 1


def test_a_user_who_is_denied_the_statistics_has_no_past_price(cloud, use, sign_in):
    use(1)
    reads = ["cloudformation:DescribeStacks", "deadline:Get*", "deadline:List*"]
    sign_in(cloud.aws.create_user("reader", allow=reads))
    assert "Price: unknown, since AWS denied access to the farm's statistics" in dry()


def test_several_fleets_are_each_shown_and_the_highest_counts(cloud, mixed):
    said = dry("Mixed", gpu_memory=20, max_cost=5)
    assert "Price: up to $2.50 a worker hour.\n" in said
    assert "  small-one: $0.80 a worker hour, from `usd_per_hour` in farm.yaml." in said
    assert "Cap: $5.00 buys about 2 h 0 min." in said
    assert cloud.api.calls[START] == 0
    assert "Price: unknown, since not every fleet" in dry("Mixed")
    with pytest.raises(FarmError, match="That of tiny is unknown"):
        dry("Mixed", max_cost=5)


def test_a_given_price_wins_and_a_short_cap_only_warns(cloud, mixed):
    said = run("Mixed", usd_per_hour=6, max_cost=0.25)[1]
    assert "from --usd-per-hour.\nCap: $0.25 buys about 2 min 30 s.\nA worker may need" in said
    assert submitted(cloud, mixed, "UsdPerHour") == 6
    assert cloud.api.calls[START] == 0


def test_the_files_price_needs_no_deployment_unless_its_workers_differ(farm):
    Path("farm.yaml").write_text("fleets: {cuda: {usd_per_hour: 3}}")
    assert "$3.00 a worker hour, from `usd_per_hour` in farm.yaml" in dry()
    Path("farm.yaml").write_text("fleets: {cuda: {usd_per_hour: 1, market: spot}}")
    assert "Price: unknown" in dry()


@pytest.mark.long
def test_own_machines_have_only_the_price_that_they_are_given(cloud):
    lab = deploy(cloud, LAB)
    yesterday = datetime.now(UTC) - timedelta(days=1)
    fee = {"fleetId": lab.outputs["FleetIdFree"], "usd_per_hour": 0.015}
    cloud.statistics.add_usage(start=yesterday, hours=1, **fee)
    assert "Price: unknown, since your own machines have no price." in dry("Lab", fleet="free")
    assert "Price: $0.07 a worker hour" in dry("Lab", fleet="metered")
