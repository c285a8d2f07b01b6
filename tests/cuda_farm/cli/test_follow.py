"""Following a job: waiting, faults, interruptions and reattaching."""

import json
import os
import pty
import re
import signal
import subprocess
import uuid
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

import pytest

from cuda_farm.farm.deployment import Deployment
from cuda_farm.farm.queue import Queue
from cuda_farm.jobs.events import Activity
from cuda_farm.jobs.remote.follow import Follower
from tests.farms import (
    GRACEFUL,
    SAVES_ON_SIGTERM,
    deploy,
    path_parameter,
    step,
    tasks,
    write_bundle,
)
from tests.rehearsal.flaky import FlakyDoor
from tests.rehearsal.loopback import LoopbackServer
from tests.rehearsal.model_api import DROP
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import Workstation, read_until


@pytest.fixture(scope="module")
def farm(cloud):
    cloud.api.page_size = 2
    return deploy(cloud, "fleets: {cuda: {max_workers: 2}}")


def numbered(output, word):
    return [int(number) for number in re.findall(rf"(?m)^{word} (\d+)$", output)]


@pytest.mark.long
def test_no_line_is_lost_or_repeated_through_throttling_and_dropped_connections(cloud, farm, user):
    script = (
        'for i in $(seq 0 7); do seq -f "task$1 %.0f" $((i*1000+1)) $((i*1000+1000)); sleep 1; done'
    )
    job = farm.submit(step("Talk", script, "{{Task.Param.N}}", parameterSpace=tasks(2)))
    with FlakyDoor(cloud.aws) as door:
        # Three in a row outlast botocore's own retries.
        door.faults += [None, None, *[DROP] * 3, None, *["ThrottlingException"] * 3]
        cloud.api.fail_next("ListSteps", *["ThrottlingException"] * 3)
        cloud.api.fail_next("GetSession", *[DROP] * 3)
        output = user.cuda_farm("follow", env={"AWS_ENDPOINT_URL_CLOUDWATCH_LOGS": door.url})
        assert not door.faults
    assert numbered(output, "task1") == numbered(output, "task2") == list(range(1, 8001))
    assert "AWS is busy or out of reach" in output
    assert len({session["workerId"] for session in job.sessions}) == 2


@pytest.mark.long
def test_it_ends_even_if_the_logs_last_token_never_repeats(cloud, farm, user):
    def renew_tokens(http):
        request = json.loads(http.body)
        token = request.pop("nextToken", "").partition("#")[0]
        page = cloud.aws.logs.get_log_events(**request, **({"nextToken": token} if token else {}))
        page["nextForwardToken"] += f"#{uuid.uuid4()}"
        return 200, {}, json.dumps(page).encode()

    farm.submit(step("Talk", "seq -f 'line %.0f' 5"))
    with LoopbackServer(renew_tokens) as logs:
        output = user.cuda_farm("follow", env={"AWS_ENDPOINT_URL_CLOUDWATCH_LOGS": logs.url})
    assert numbered(output, "line") == [1, 2, 3, 4, 5]


@pytest.mark.long
def test_a_download_that_is_cut_off_again_and_again_is_finished(cloud, farm, user):
    bundle = write_bundle(
        user.home / "b",
        step("Write", 'mkdir -p "$1"; head -c 3000000 /dev/urandom > "$1/big"', "{{Param.Out}}"),
        parameters=[path_parameter("Out", "OUT")],
    )
    user.cuda_farm("run", bundle, "--detach", "--output", "o")
    with FlakyDoor(cloud.aws) as door:
        door.large_replies_to_cut = 6  # one more than the transfer library's own attempts
        user.cuda_farm("follow", env={"AWS_ENDPOINT_URL_S3": door.url})
    assert door.large_replies_to_cut == 0
    assert [path.stat().st_size for path in (user.project / "o").iterdir()] == [3_000_000]


@pytest.mark.long
def test_a_spot_interruption_shows_both_workers_in_order(farm, user, tmp_path):
    script = f"mkdir {tmp_path}/once 2>&- || {{ echo resumed; exit; }}; {SAVES_ON_SIGTERM}"
    job = farm.submit(step("Train", script, action=GRACEFUL), maxRetriesPerTask=1)
    with user.start("cuda-farm", "follow") as process:
        output = read_until(process, "started")
        job.host.give_spot_notice()
        output += process.stdout.read()
    assert process.returncode == 0
    story = ["started", "saved", "A task of Train was interrupted.", "resumed"]
    assert sorted(line for line in output.splitlines() if line in story) == sorted(story)
    assert [line for line in user.cuda_farm("follow").splitlines() if line in story] == story


@pytest.mark.long
@pytest.mark.parametrize(("answer", "code"), [("", 130), ("d\n", 130), ("huh\nCancel\n", 1)])
def test_ctrl_c_asks_whether_to_detach_or_cancel(cloud, farm, user, answer, code):
    job = farm.submit(step("Long", SAVES_ON_SIGTERM, action=GRACEFUL))
    with user.start("cuda-farm", "follow", stdin=subprocess.PIPE) as process:
        read_until(process, "started")
        if code != 130:
            cloud.api.fail_next("UpdateJob", "ConflictException")
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(answer, timeout=60)
    assert "[d]etach and leave the job running, [c]ancel it" in output
    assert process.returncode == code
    if code == 130:
        assert f"cuda-farm follow {job.ids['jobId']}" in output
        assert job.status in ("RUNNING", "STARTING")
        cloud.client("deadline").update_job(**job.ids, targetTaskRunStatus="CANCELED")
    else:
        assert "\nsaved\n" in output
        assert output.endswith("Cancelled.\n")
    assert job.wait() == "CANCELED"


@pytest.mark.long
def test_it_says_why_a_job_waits(cloud, user):
    farm = deploy(cloud, "stack_name: Tight\nbudget: {usd: 100, running_tasks: finish}")
    farm.submit(step("Hog", "echo started; sleep 600")).wait_for_line("started")
    farm.submit(step("Next", "true"))
    with user.start("cuda-farm", "follow", "--stack", "Tight") as process:
        try:
            read_until(process, "the fleet is full (CUDA Linux Fleet has max_workers 1)")
            farm.spend(90)
            read_until(process, "Waiting: the budget is spent.")
        finally:
            process.kill()


@pytest.mark.long
def test_a_job_that_takes_the_last_worker_isnt_told_that_the_fleet_is_full(cloud):
    farm = deploy(cloud, "stack_name: Single")
    (hog := farm.submit(step("Hog", "echo started; sleep 600"))).wait_for_line("started")
    job, client, events = (
        farm.submit(step("Next", "echo on; sleep 600")),
        cloud.client("deadline"),
        [],
    )
    wait_for(lambda: job.status == "READY", what="the job to wait")

    def give_it_the_worker(**_):
        client.update_job(**hog.ids, targetTaskRunStatus="CANCELED")
        job.wait_for_line("on")

    client.meta.events.register("before-call.deadline.ListWorkers", give_it_the_worker)
    account = SimpleNamespace(client=lambda _: client)
    outputs = {"FarmId": job.ids["farmId"], "CudaQueueId": job.ids["queueId"]}
    queue = Queue(Deployment(account=account, stack_name="Single", outputs=outputs))
    Follower(queue, job.ids["jobId"], events.append, verbose=False).poll()
    assert "on" in job.log()
    queue.cancel(job.ids["jobId"])
    assert events[-1] == Activity(None)


def test_a_job_that_fits_no_fleet_ends_with_the_requirement(farm, user):
    needs = {"amounts": [{"name": "amount.worker.vcpu", "min": 64}]}
    farm.submit(step("Wide", "true", hostRequirements=needs))
    assert user.cuda_farm("follow", expect=1).splitlines()[-3:-1] == [
        "No fleet fits the step Wide.",
        "  CUDA Linux Fleet (1 x a10g or l4): it guarantees 4 vCPUs, and the step needs 64.",
    ]


@pytest.mark.long
def test_reattaching_downloads_without_overwriting_or_duplicating(cloud, farm, user, tmp_path):
    bundle = write_bundle(
        user.home / "b",
        step("Write", 'mkdir -p "$1"; echo a > "$1/a"; echo b > "$1/b"', "{{Param.Out}}"),
        parameters=[path_parameter("Out", "OUT")],
    )
    job_id = re.search(r"job-\w+", user.cuda_farm("run", bundle, "--detach", "--output", "o"))[0]
    user.cuda_farm("follow", job_id[4:12])
    (user.project / "o/b").write_text("edited")
    assert f"Keeping your {user.project / 'o/b'}." in user.cuda_farm("follow", job_id)
    user.cuda_farm("follow", job_id)
    files = {path.name: path.read_text() for path in (user.project / "o").iterdir()}
    assert files == {"a": "a\n", "b": "edited", "b (1)": "b\n"}

    colleague = Workstation(tmp_path / "colleague", cloud)
    colleague.cuda_farm("follow", job_id)
    colleague.cuda_farm("follow", job_id, "--output", "theirs")
    for folder in (f"runs/{job_id}", "theirs"):
        assert sorted(os.listdir(colleague.project / folder)) == ["a", "b"]  # noqa: PTH208


@pytest.mark.long
def test_a_job_on_the_build_queue_is_found_and_an_unknown_one_is_not(farm, user):
    job = farm.submit(step("Build", "echo built"), queue="Build")
    assert "\nbuilt\n" in user.cuda_farm("follow", job.ids["jobId"])
    assert "has no job" in user.cuda_farm("follow", f"job-{'0' * 32}", expect=1)


def test_expired_credentials_end_it_with_the_way_back(cloud, farm, user):
    job = farm.submit(step("Quick", "true"))
    cloud.api.fail_next("ListSteps", *["ExpiredTokenException"] * 3)  # botocore tries thrice
    *_, way_back, error = user.cuda_farm("follow", expect=1).splitlines()
    assert way_back.endswith(f"cuda-farm follow {job.ids['jobId']}")
    assert error.startswith("Error: Your AWS credentials have expired.")


@pytest.mark.long
def test_a_terminal_gets_bars_and_the_jobs_text_stays_text(farm, user, tmp_path):
    script = r"printf '[bold]x\033]0;title\007\033[2J\n'; echo openjd_progress: 40; "
    script += 'for _ in $(seq 300); do test -e "$1" && break; sleep 0.1; done'
    farm.submit(step("Train", script, str(tmp_path / "seen")))
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "100"}
    with user.start("cuda-farm", "follow", stdout=theirs, env=env) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # Linux ends a closed terminal with an error
            while chunk := os.read(ours, 65536):
                screen += chunk
                if b" 40%" in screen:
                    (tmp_path / "seen").touch()
    os.close(ours)
    assert process.returncode == 0
    assert re.search(r"Train .*━.* 40%", screen.decode())
    assert b"[bold]x\r\n" in screen
    assert b"title" not in screen
    assert b"\x1b[2J" not in screen


@pytest.mark.long
def test_a_long_wait_for_a_worker_is_put_down_to_capacity(cloud, user, monkeypatch):
    farm = deploy(cloud, "stack_name: Starved\nfleets: {cuda: {market: spot}}")
    monkeypatch.setattr(cloud.autoscaler, "paused", True)
    job = farm.submit(step("Next", "true"))
    cloud.state.jobs[job.ids["jobId"]].fields["createdAt"] -= timedelta(minutes=31)
    with user.start("cuda-farm", "follow", "--stack", "Starved") as process:
        try:
            output = read_until(process, "no worker has started in 30 minutes")
        finally:
            process.kill()
    assert "(CUDA Linux Fleet needs 1 x a10g or l4, spot). List more chips" in output
