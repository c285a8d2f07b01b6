"""A job left alone in the rehearsal cloud: a look inside, a hang, a hold, a cap and mail."""

import pytest

from tests.farms import deploy
from tests.made_up_secrets import OPENAI
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import Workstation

ME = "me@example.com"
FARM = f"notify: {ME}\nsecrets: [key]\nfleets: {{cuda: {{max_workers: 2, usd_per_hour: 3.6}}}}"
TRAIN = """\
import os, pathlib, sys, threading, time
def wait_for_batch(): threading.Event().wait()
def train():
    while not pathlib.Path("hang").exists(): print("step"); time.sleep(0.5)
pathlib.Path(os.environ["CHECKPOINT_DIR"], "last.pt").write_text("1")
pathlib.Path(os.environ["CHECKPOINT_COMPLETE"]).touch()
train()
wait_for_batch()
"""


@pytest.fixture(scope="module")
def farm(cloud):
    cloud.client("secretsmanager").create_secret(Name="key", SecretString=OPENAI)
    farm = deploy(cloud, FARM)
    cloud.confirm(ME)
    return farm


def submit(user, name, *options):
    (code := user.home / "code").mkdir(exist_ok=True)
    (code / "train.py").write_text(TRAIN)
    words = (code / "train.py", "-p", "CondaPackages=", "--name", name, "--detach", *options)
    return user.json_of("run", *words)["id"]


def vitals(user, name):
    return user.json_of("show", name)["vitals"] or {"trials": [], "state": None}


@pytest.mark.long
def test_a_job_is_looked_into_hangs_twice_and_is_held(cloud, farm, user, tmp_path):
    cloud.autoscaler.paused = True
    options = ("--stall-minutes", "0.1", "--hold-minutes", "10", "--secret", "KEY=key")
    job = submit(user, "night", *options)
    assert "hasn't started: it is waiting" in user.cuda_farm("stack", "night", expect=1)
    cloud.autoscaler.paused = False
    wait_for(lambda: vitals(user, "night")["trials"], what="the trial's start", pause=2)
    assert "Last progress" in user.cuda_farm("status")
    assert "train (train.py:4)" in user.cuda_farm("stack", "night")
    assert "waiting" in user.cuda_farm("stack", "night", "--seconds", "1")
    done = user.cuda_farm("exec", "night", "--", "echo $KEY; ls")
    assert "[secret]\ntrain.py\n" in done
    colleague = Workstation(tmp_path / "other", cloud)
    assert "Only whoever submitted" in colleague.cuda_farm("exec", job, "--", "ls", expect=1)

    user.cuda_farm("exec", "night", "--", "touch", "hang")
    wait_for(lambda: vitals(user, "night")["state"] == "held", what="the hold", pause=2)
    assert "is held, so no process is left" in user.cuda_farm("stack", "night", expect=1)
    user.cuda_farm("exec", "night", "--release", "--", "test -e nothing", expect=1)
    assert "stalled twice" in user.cuda_farm("wait", "night", expect=1)
    assert "was when it stalled:\n  python" in user.cuda_farm("show", "night")
    assert "has ended, so there is nothing" in user.cuda_farm("exec", "night", "ls", expect=1)
    mails = cloud.mails(job)
    kinds = sorted(mail.subject.removeprefix("[cuda-farm] ") for mail in mails)
    assert kinds == ["failed: night", "held: night", "stalled: night", "stalled: night"]
    assert all("wait_for_batch (train.py:2)" in mail.body for mail in mails)


@pytest.mark.long
def test_a_cap_stops_a_job_that_no_client_follows_and_it_is_mailed(cloud, farm, user):
    job = submit(user, "capped", "--max-cost", "0.04")
    wait_for(lambda: cloud.mails(job), what="the mail", pause=2)
    assert [mail.subject for mail in cloud.mails(job)] == [
        "[cuda-farm] stopped at its cost cap: capped"
    ]
    result = user.json_of("follow", "capped")
    assert result["trials"][0]["has_checkpoint"]
    assert "train (train.py:4)" in result["trials"][0]["stacks"][0]["text"]
