"""Every rate here is made up for the test."""

import json
import subprocess
import time
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from click.testing import CliRunner

from cuda_farm.cli import main
from cuda_farm.cli.tables import print_table
from cuda_farm.core.errors import FarmError
from cuda_farm.farm import aggregation, cost
from cuda_farm.farm.account import Account
from cuda_farm.farm.cost import farm_cost, job_cost
from cuda_farm.farm.deployment import find_deployment
from cuda_farm.farm.queue import Queue
from cuda_farm.farm.target import Target
from tests.farms import deploy, step
from tests.rehearsal.aws import ADMIN
from tests.rehearsal.workstation import credential_variables

START, GET = "StartSessionsStatisticsAggregation", "GetSessionsStatisticsAggregation"
MARCH = datetime(2025, 3, 1, tzinfo=UTC)
UNFIT = step("Unfit", "true", hostRequirements={"amounts": [{"name": "amount.x", "min": 1}]})


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud, "fleets: {cuda: {}, cpu: {gpus: [], queues: [build]}}")


@pytest.fixture(scope="module")
def jobs(farm):
    queues = {"train": "Cuda", "sweep": "Cuda", "gsplat": "Build"}
    return {
        name: farm.submit(UNFIT, queue=queue, nameOverride=name).ids["jobId"]
        for name, queue in queues.items()
    }


@pytest.fixture(scope="module")
def deployment(cloud, farm, tmp_path_factory):
    """Signs this process in. The tests share one boto3 session, since making one is slow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("folder"))
        for name, value in (cloud.environment | credential_variables(ADMIN)).items():
            if value is not None:
                patch.setenv(name, value)
        found = find_deployment(Account(), "CudaFarm")
        patch.setattr(Target, "account", found.account)
        yield found


@pytest.fixture
def allow_only(cloud, deployment, monkeypatch):
    def sign_in(name, *operations):
        allow = ["cloudformation:DescribeStacks", *(f"deadline:{op}" for op in operations)]
        credentials = cloud.aws.create_user(name, allow=allow)
        monkeypatch.setattr(
            Account, "client", lambda _, service: cloud.client(service, credentials=credentials)
        )

    return sign_in


@pytest.fixture(autouse=True)
def statistics(cloud, monkeypatch):
    monkeypatch.setattr(aggregation, "FIRST_PAUSE_SECONDS", 0.02)
    cloud.statistics.reset()
    cloud.statistics.seconds = 0.03
    cloud.api.calls.clear()
    return cloud.statistics


@pytest.fixture
def usage(farm, jobs, statistics):
    gpu, cpu = farm.outputs["FleetIdCuda"], farm.outputs["FleetIdCpu"]
    for job, user, fleet, instance_type, hours, rate in (
        ("train", "user-1", gpu, "g5.xlarge", 3, 1),
        ("train", "user-1", gpu, "g6.xlarge", 1, 0.5),
        ("sweep", "user-2", gpu, "g6.xlarge", 12, 0.5),
        ("gsplat", "user-1", cpu, "c5.4xlarge", 0.5, 0.2),
    ):
        statistics.add_usage(
            job_id=jobs[job],
            userId=user,
            fleetId=fleet,
            instanceType=instance_type,
            start=MARCH,
            hours=hours,
            usd_per_hour=rate,
        )
    for kind, hours, rate in (("COMPUTE_IDLE", 0.5, 0.5), ("PERSISTENT_VOLUME", 4, 0.001)):
        statistics.add_usage(
            fleetId=gpu, usageType=kind, start=MARCH, hours=hours, usd_per_hour=rate
        )


@pytest.fixture
def started(deployment, jobs, statistics):
    """A queue and its job, which began in March and has cost $3 since."""
    queue = Queue(deployment)
    statistics.add_usage(job_id=jobs["train"], start=MARCH, hours=2, usd_per_hour=1.5)
    began = MARCH.astimezone(timezone(timedelta(hours=5, minutes=30)))
    return queue, queue.job(jobs["train"]) | {"createdAt": began, "startedAt": began}


def occupy(cloud, farm, *, seconds):
    """Starts someone else's aggregation."""
    usual, cloud.statistics.seconds = cloud.statistics.seconds, seconds
    cloud.client("deadline").start_sessions_statistics_aggregation(
        farmId=farm.ids()["farmId"],
        resourceIds={"queueIds": [farm.ids("Build")["queueId"]]},
        startTime=MARCH,
        endTime=MARCH + timedelta(days=1),
        groupBy=["USER_ID"],
        statistics=["SUM"],
    )
    cloud.statistics.seconds = usual


def printed(*arguments, expect=0):
    result = CliRunner().invoke(main, ["cost", *arguments], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return [" ".join(line.split()) for line in result.output.splitlines()]


def test_json_holds_spend_by_job_user_and_instance_type(usage, jobs, user):
    output = user.cuda_farm("cost", "--since", "2025-03-01", "--json", stderr=subprocess.PIPE)
    spend = json.loads(output)
    assert spend["jobs"] == [
        {"id": jobs["sweep"], "name": "sweep", "queue": "cuda", "usd": 6, "hours": 12},
        {"id": jobs["train"], "name": "train", "queue": "cuda", "usd": 3.5, "hours": 4},
        {"id": jobs["gsplat"], "name": "gsplat", "queue": "build", "usd": 0.1, "hours": 0.5},
    ]
    assert [(row["user"], row["usd"]) for row in spend["users"]] == [("user-2", 6), ("user-1", 3.6)]
    assert [(row["instance_type"], row["usd"]) for row in spend["instance_types"]] == [
        ("g6.xlarge", 6.5),
        ("g5.xlarge", 3),
        ("c5.4xlarge", 0.1),
    ]
    assert [(row["usage"], row["usd"]) for row in spend["fleets"]] == [
        ("idle workers", 0.25),
        ("volumes", 0.004),
    ]
    assert (spend["jobs_usd"], spend["total_usd"]) == (9.6, 9.854)


def test_the_tables_say_the_same_and_that_these_are_estimates(deployment, usage, jobs):
    lines = printed("--since", "1 March 2025")
    assert f"{jobs['train']} $3.50 4.00 cuda train" in lines
    assert {"user-2 $6.00 12.00", "g6.xlarge $6.50 13.00"} <= set(lines)
    assert "CUDA Linux Fleet <$0.01 4.00 volumes" in lines
    assert lines[-2] == "Total since 2025-03-01 00:00 UTC: $9.85, of which jobs are $9.60."
    assert "estimates, not your bill. They lag" in lines[-1]


def test_the_default_is_this_month_and_no_usage_is_not_called_free(deployment, usage):
    lines = printed()
    assert f"The statistics list no usage since {datetime.now(UTC):%Y-%m}-01 00:00 UTC." in lines
    assert not any("$" in line for line in lines)


def test_what_the_service_leaves_blank_is_unknown(deployment, jobs, statistics):
    blank = {"jobName": None, "userId": None}
    statistics.add_usage(job_id=jobs["train"], start=MARCH, hours=1, usd_per_hour=2, **blank)
    lines = printed("--since", "2025-03-01")
    assert f"{jobs['train']} $2.00 1.00 cuda unknown" in lines
    assert lines.count("unknown $2.00 1.00") == 2
    assert "list no idle workers or volumes" in lines[-2]


def test_a_name_cannot_change_the_terminal_or_the_table(capsys):
    print_table(("Name", "Cost"), [("\x1b]0;title\x07a\rb\nc\x1b[2J", "$1"), ("d", "$2")])
    assert capsys.readouterr().out == "\nName   Cost\na b c  $1\nd      $2\n"


@pytest.mark.parametrize(
    ("since", "start", "usd"),
    [
        (date(2025, 3, 2), "2025-03-02T00", 0),
        (MARCH + timedelta(hours=10, minutes=30), "2025-03-01T10", 1),
        ("2025-03-01T10:00+02:00", "2025-03-01T08", 2),
        ("0001-01-01", "2024-04-01T00", 9.6),
    ],
)
def test_since_is_a_whole_hour_in_utc(deployment, usage, since, start, usd):
    spend = farm_cost(deployment, since=since)
    assert (spend["since"], spend["jobs_usd"]) == (f"{start}:00:00+00:00", usd)


@pytest.mark.parametrize(
    ("since", "fix"),
    [("03/04/2025", "year-month-day"), ("", "year-month-day"), ("2999-01-01", "in the future")],
)
def test_a_bad_date_is_refused_before_any_aggregation(cloud, deployment, since, fix):
    message = printed("--since", since, expect=1)[-1]
    assert message.startswith(f"Error: --since {since}:")
    assert fix in message
    assert cloud.api.calls[START] == 0


def test_every_page_counts(deployment, jobs, statistics):
    statistics.add_usage(job_id=jobs["train"], start=MARCH, hours=250, usd_per_hour=1)
    spend = farm_cost(deployment, since=MARCH)
    assert (spend["jobs"][0]["usd"], spend["users"][0]["usd"]) == (250, 250)


@pytest.mark.parametrize("max_rows", [10_000, 100])
def test_hundreds_of_jobs_are_each_counted_once(farm, deployment, statistics, max_rows):
    statistics.max_rows, since = max_rows, datetime.now(UTC) - timedelta(hours=260)
    for number in range(250):
        job = {"jobId": f"job-{number:032x}", "queueId": farm.ids()["queueId"]}
        statistics.add_usage(**job, start=since + timedelta(hours=number), hours=2, usd_per_hour=1)
    spend = farm_cost(deployment, since=since)
    assert [job["usd"] for job in spend["jobs"]] == pytest.approx([2] * 250)
    assert spend["users"][0]["usd"] == pytest.approx(500)


def test_more_fleets_than_one_aggregation_takes(cloud, farm, deployment, statistics, monkeypatch):
    fleets = cloud.state.records["fleet"]
    for number in range(10):
        fleet_id = f"fleet-{number:032x}"
        monkeypatch.setitem(
            fleets, fleet_id, fleets[farm.outputs["FleetIdCpu"]] | {"fleetId": fleet_id}
        )
        statistics.add_usage(
            fleetId=fleet_id, usageType="COMPUTE_IDLE", start=MARCH, hours=1, usd_per_hour=1
        )
    assert farm_cost(deployment, since=MARCH)["total_usd"] == 10


def test_it_waits_for_another_aggregation(cloud, farm, deployment, usage, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # or boto3's own retries would do the waiting
    occupy(cloud, farm, seconds=0.8)
    cloud.api.fail_next(GET, "ThrottlingException")
    assert farm_cost(deployment, since=MARCH)["jobs_usd"] == 9.6
    assert cloud.api.calls[START] > 4


def test_it_says_why_it_gave_up_waiting(cloud, farm, deployment, statistics, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(cost, "WAIT_SECONDS", 0.5)
    statistics.seconds = 600
    with pytest.raises(FarmError, match="didn't deliver the statistics in time"):
        farm_cost(deployment)
    with pytest.raises(FarmError, match="still busy with another request"):
        farm_cost(deployment)


@pytest.mark.parametrize("status", ["FAILED", "TIMEOUT"])
def test_a_failed_aggregation_is_not_an_empty_one(deployment, statistics, status):
    statistics.outcomes.extend([status] * 50)
    with pytest.raises(FarmError, match=rf"{status}: The results are too large.*later --since"):
        farm_cost(deployment)


def test_the_jobs_stand_when_the_fleets_aggregation_fails(deployment, usage, statistics):
    statistics.outcomes.extend(["COMPLETED"] * 2 + ["TIMEOUT"] * 50)
    spend = farm_cost(deployment, since=MARCH)
    assert (spend["fleets"], spend["total_usd"]) == (None, 9.6)
    assert spend["notes"][-1].startswith("Idle workers and volumes are left out.")


def test_the_two_statistics_actions_are_enough_for_jobs(allow_only, usage):
    allow_only("accountant", START, GET)
    lines = printed("--since", "2025-03-01")
    assert lines[-3].endswith("UTC: $9.60.")
    assert "left out. AWS denied ListFleets" in lines[-1]


@pytest.mark.parametrize(("allowed", "denied"), [(START, GET), (GET, START)])
def test_a_denied_permission_is_named(deployment, allow_only, started, statistics, allowed, denied):
    statistics.seconds = 0
    allow_only(f"no-{denied}", allowed)
    with pytest.raises(FarmError, match=f"AWS denied {denied}.*deadline:{START} and"):
        farm_cost(deployment)
    assert job_cost(Queue(deployment), started[1], wait_seconds=10) is None


def test_a_job_costs_its_own_rows_up_to_this_hour(started, jobs, statistics):
    just_now = datetime.now(UTC) - timedelta(seconds=36)
    statistics.add_usage(job_id=jobs["train"], start=just_now, hours=0.01, usd_per_hour=100)
    statistics.add_usage(job_id=jobs["sweep"], start=MARCH, hours=1, usd_per_hour=50)
    assert job_cost(*started, wait_seconds=10) == 4


def test_a_job_that_is_not_listed_is_unknown_and_one_listed_at_zero_is_free(
    started, jobs, statistics
):
    queue, job = started[0], started[1] | {"jobId": jobs["sweep"]}
    assert job_cost(queue, job, wait_seconds=10) is None
    statistics.add_usage(job_id=jobs["sweep"], start=MARCH, hours=1, usd_per_hour=0)
    assert job_cost(queue, job, wait_seconds=10) == 0


def test_a_job_that_never_started_takes_no_aggregation(cloud, deployment, jobs):
    queue = Queue(deployment)
    assert job_cost(queue, queue.job(jobs["train"]), wait_seconds=10) is None
    assert cloud.api.calls[START] == 0


@pytest.mark.parametrize("trouble", ["busy", "slow", "failed"])
def test_a_jobs_cost_is_unknown_in_time(cloud, farm, statistics, trouble, monkeypatch, request):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # so that no retry reaches the next test
    queue, job = request.getfixturevalue("started")
    if trouble == "busy":
        occupy(cloud, farm, seconds=600)
    elif trouble == "slow":
        statistics.seconds = 600
    else:
        statistics.outcomes.extend(["FAILED"] * 50)
    began = time.monotonic()
    assert job_cost(queue, job, wait_seconds=0.4) is None
    assert time.monotonic() - began < 2


def test_a_call_that_hangs_does_not_hold_up_a_jobs_cost(cloud, started):
    with cloud.state.lock:  # the stand-in answers nothing meanwhile
        began = time.monotonic()
        assert job_cost(*started, wait_seconds=0.3) is None
        assert time.monotonic() - began < 2
