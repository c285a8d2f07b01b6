import json

import pytest

from tests.farms import deploy, step
from tests.rehearsal.workstation import credential_variables


@pytest.fixture(scope="module")
def farm(cloud):
    cloud.api.page_size = 2
    farm = deploy(cloud, "budget: 200\nfleets: {cuda: {}, cpu: {gpus: [], queues: [build]}}")
    needs_gpu = {"amounts": [{"name": "amount.worker.gpu", "min": 1}]}
    farm.submit(step("Long", "echo started; sleep 600", hostRequirements=needs_gpu)).wait_for_line(
        "started"
    )
    for _ in range(12):
        farm.submit(
            step("Unfit", "true", hostRequirements={"amounts": [{"name": "amount.x", "min": 1}]})
        )
    farm.spend(12.5)
    farm.spend(20, "Build")
    return farm


@pytest.mark.long
def test_json_holds_jobs_workers_and_spend(farm, user):
    status = json.loads(user.cuda_farm("status", "--json"))
    assert [job["status"] for job in status["jobs"]][:10] == ["not_compatible"] * 10
    assert (status["jobs"][10]["ended_at"], status["jobs_left_out"]) == (None, 2)
    assert {f["name"]: f["workers"] for f in status["fleets"]} == {
        "CUDA Linux Fleet": {"running": 1},
        "cpu": {},
    }
    spend = {b["queue"]: (b["spent_usd"], b["limit_usd"]) for b in status["budgets"]}
    assert spend == {"cuda": (12.5, 180), "build": (20, 20)}
    assert len(json.loads(user.cuda_farm("status", "--json", "--all"))["jobs"]) == 13


@pytest.mark.long
def test_the_tables_say_the_same(farm, user):
    lines = [" ".join(line.split()) for line in user.cuda_farm("status").splitlines()]
    assert "CUDA Linux Fleet 1 x a10g or l4 1 1 running" in lines
    assert "cuda queue $12.50 $180.00 2099-12-31" in lines
    assert lines[-1].startswith("The build queue has stopped: the budget is spent.")


def test_spend_that_may_not_be_read_is_unknown(cloud, farm, user):
    allow = [
        "cloudformation:*",
        "deadline:GetQueue",
        *(f"deadline:List{w}" for w in ("Jobs", "Fleets", "Workers")),
    ]
    env = credential_variables(cloud.aws.create_user("contributor", allow=allow))
    assert "Spend is unknown" in user.cuda_farm("status", env=env)


def test_a_new_farm_says_what_it_lacks(cloud, user):
    deploy(cloud, "stack_name: New")
    output = user.cuda_farm("status", "--stack", "New")
    assert "No jobs yet." in output
    assert "sets no `budget`" in output
