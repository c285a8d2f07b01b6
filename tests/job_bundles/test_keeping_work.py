"""What a farm's job leaves when it is cancelled, runs out of retries or fails."""

import json
import re
import shutil
import textwrap

import pytest

from tests.cuda_farm.worker.jobs import PRELUDE
from tests.farms import deploy, step, write_bundle
from tests.hooks.trainings import FRAMEWORKS, SCRIPTS
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import read_until


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud, "fleets: {cuda: {market: spot}}")


def command(user, tmp_path, text):
    (user.home / "code").mkdir(exist_ok=True)
    (user.home / "code/train.py").write_text(PRELUDE + textwrap.dedent(text))
    options = ("-p", "CondaPackages=", "-p", "CheckpointSeconds=0.3", "--env", f"SHARED={tmp_path}")
    return ("cuda-farm", "run", user.home / "code/train.py", *options, "--output", "out")


def retries_of(cloud, job):
    return cloud.client("deadline").get_job(**job.ids)["maxRetriesPerTask"]


@pytest.mark.long
def test_a_sweep_is_read_while_it_runs_and_delivered_when_cancelled(cloud, farm, user, tmp_path):
    (user.project / "sweep.yaml").write_text("grid: {n: [1, 2, 3]}")
    script = """
    metrics(loss=int(ARGS["--n"])); print("trial", ARGS["--n"])
    if ARGS["--n"] == "2":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(not (CKPT / "state").write_text("last")))
        (CKPT / "state").write_text("first"); time.sleep(600)
    """
    sweep = ("-p", "SweepFile=sweep.yaml", "-p", "CoresPerTrial=999", "--detach")
    user.run(*command(user, tmp_path, script), *sweep)
    job, out = farm.latest_job(), user.project / "out"
    assert retries_of(cloud, job) == 20
    job.wait_for_line("[trial-002] trial 2")
    wait_for(
        lambda: "checkpoint/state  (provisional)" in user.cuda_farm("ls", "out"), what="a sync"
    )
    assert "first save, which may not be complete" in user.cuda_farm("get", "out")
    assert (out / "trials/trial-002/checkpoint/state").read_text() == "first"
    assert user.cuda_farm("logs", "out", "--trial", "trial-001").endswith("\ntrial 1\n")

    user.cuda_farm("cancel", "out")
    output = user.cuda_farm("follow", "out", expect=1)
    assert f"Report: {out / 'report.html'}" in output
    assert [path.read_text() for path in out.glob("trials/trial-002/checkpoint/*")] == ["last"]
    summary = json.loads((out / "summary.json").read_text())
    assert [(trial["status"], trial["metrics"]) for trial in summary["trials"]] == [
        *(("succeeded", {"loss": 1}), ("stopped", {"loss": 2}), ("stopped", {}))
    ]


@pytest.mark.long
def test_a_job_out_of_retries_delivers_its_outputs_with_no_checkpoint(cloud, farm, user, tmp_path):
    script = "(OUT / 'sample.png').write_text('so far'); print('working'); time.sleep(600)"
    with user.start(*command(user, tmp_path, script), "--retries", "0") as process:
        read_until(process, "working")
        job = farm.latest_job()
        job.host.give_spot_notice()
        output, _ = process.communicate(timeout=200)
    assert (process.returncode, retries_of(cloud, job)) == (1, 0)
    assert "its worker was interrupted, and it had no retries left.\nTo see its log: " in output
    assert (user.project / "out/trials/main/sample.png").read_text() == "so far"
    assert (user.project / "out/trials/main/output.log").read_text() == "working\n"
    assert json.loads((user.project / "out/summary.json").read_text())["status"] == "stopped"


@pytest.mark.slow
def test_a_failing_program_runs_once_and_its_last_step_is_not_retried_for_long(
    farm, user, tmp_path
):
    script = """
    (OUT / "model").write_text("early"); (OUT / "gone.png").write_text("soon")
    await_file("fetched")
    (OUT / "model").write_text("final"); (OUT / "gone.png").unlink(); sys.exit("it broke")
    """
    user.run(*command(user, tmp_path, script), "--detach")
    wait_for(lambda: "main/gone" in user.cuda_farm("ls", "out"), what="a sync")
    user.cuda_farm("get", "out")
    (tmp_path / "fetched").touch()
    assert "exited with code 1: it broke\nTo see " in user.cuda_farm("follow", "out", expect=1)
    job, trial = farm.latest_job(), user.project / "out/trials/main"
    assert (job.status, job.attempts[:3]) == ("FAILED", ["SUCCEEDED", "SUCCEEDED", "FAILED"])
    assert len(job.attempts) < 10  # of 23
    assert sorted(path.name for path in trial.iterdir()) == ["model", "output.log"]
    assert (trial / "model").read_text() == "final"


@pytest.mark.long
def test_another_bundle_keeps_its_retries(cloud, farm, user):
    write_bundle(user.home / "plain", step("Say", "true"), retries=2)
    user.cuda_farm("run", user.home / "plain", "--detach")
    assert retries_of(cloud, farm.latest_job()) == 2


PYTORCH = """
import argparse, os, time, torch
parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
steps = parser.parse_args().steps

def start():
    torch.manual_seed(0)
    model = torch.nn.Linear(600, 600)
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

def train(model, optimizer, step):
    optimizer.zero_grad()
    loss = (model(torch.full((2, 600), step / 100)) - 1).square().mean()
    loss.backward(); optimizer.step()
    return loss.item()

(model, optimizer), done = start(), 0
os.makedirs("checkpoints", exist_ok=True)
if os.path.exists("checkpoints/model.pt"):
    model.load_state_dict(torch.load("checkpoints/model.pt"))
    state = torch.load("checkpoints/optimizer.pt")
    optimizer.load_state_dict(state["optimizer"]); done = state["step"]
print("starting at step", done)
for step in range(done + 1, steps + 1):
    loss = train(model, optimizer, step)
    torch.save(model.state_dict(), "checkpoints/model.pt")
    torch.save({"optimizer": optimizer.state_dict(), "step": step}, "checkpoints/optimizer.pt")
    with open("metrics.csv", "a") as log:
        print(*["step,loss\\n"] * (step == 1), f"{step},{loss}", sep="", file=log)
    print("saved step", step)
    time.sleep(0 if done else 600 if step == 3 else 0.5)
torch.save(model.state_dict(), "final.pt")
for number in range(20): open(f"sample-{number}.txt", "w").write(str(number))

again = start()
for step in range(1, steps + 1): train(*again, step)
print("as if uninterrupted:", torch.equal(again[0].weight, model.weight))
"""


@pytest.mark.long
def test_an_unchanged_pytorch_program_continues_and_its_run_outlives_its_job(cloud, farm, user):
    (user.home / "code").mkdir()
    (user.home / "code/train.py").write_text(PYTORCH)
    options = ("--output", "out", "--", "--steps", "5")
    with user.running("cuda-farm", "run", user.home / "code/train.py", *options) as process:
        read_until(process, "saved step 3")
        job, trial = farm.latest_job(), user.project / "out/trials/main"
        job.host.give_spot_notice()
        output, _ = process.communicate(timeout=200)
    assert process.returncode == 0, output
    assert "\nstarting at step 3\n" in output
    assert "\nas if uninterrupted: True\n" in output
    assert len({session["workerId"] for session in job.sessions}) == 2
    model = (trial / "final.pt").read_bytes()
    assert [row.split(",")[0] for row in (trial / "metrics.csv").read_text().split()[1:]] == [
        *"12345"
    ]
    # The agent found the three large files in the bucket already.
    assert any(line.startswith("Skipped re-processing 3 files") for line in job.log())

    first = job.ids["jobId"]
    user.cuda_farm("run", "--resume", "out", "--output", "out", "--", "--steps", "6")
    assert (trial / "final.pt").read_bytes() != model
    assert user.json_of("show", first)["settings"]["Command"] == "python train.py --steps 5"
    assert user.json_of("follow", first)["output"] == str(user.project / "out/earlier/1")
    assert not list(user.project.glob("out/**/* (1)*"))

    cloud.state.forget_job(first)
    shown = user.json_of("show", first[:12])
    assert (shown["status"], shown["settings"]["Command"][-1]) == ("succeeded", "5")
    assert "saved step 5" in user.cuda_farm("logs", first)
    user.cuda_farm("get", first, "--output", "again")
    assert (user.project / "again/trials/main/final.pt").read_bytes() == model
    assert (user.project / "again/report.html").is_file()
    data = ("--data", f"{first}:sample-7.txt", "-p", "CondaPackages=")
    assert "\nfound 7\n" in user.cuda_farm(
        "run", *data, "--", "sh", "-c", 'echo found $(cat "$DATA_DIR"/*)', cwd=user.home / "code"
    )


@pytest.mark.long
def test_a_transformers_script_that_never_saves_survives_a_spot_notice(cloud, farm, user):
    (code := user.home / "code").mkdir()
    shutil.copy(SCRIPTS / "with_transformers.py", code)
    (code / "job.sh").write_text(
        "set -e; mkdir -p ~/results; ln -sfn ~/results latest; echo started >> ~/results/starts\n"
        """python with_transformers.py --arguments '{"num_train_epochs": 10}'"""
    )
    [libraries] = FRAMEWORKS.glob("newest/lib/*/site-packages")
    options = ("--env", f"PYTHONPATH={libraries}")
    command = ("cuda-farm", "run", *options, "--output", user.project / "out", "--", "sh", "job.sh")
    with user.running(*command, cwd=code) as process:
        before = read_until(process, "Submitted")
        (job := farm.latest_job()).wait_for_line("fold 0 step 3")
        job.host.give_spot_notice()
        output = before + process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    assert re.findall(r"fold 0 step (\d+)", output) == [str(step) for step in range(1, 81)]
    assert len({session["workerId"] for session in job.sessions}) == 2
    assert output.splitlines()[-2].startswith(
        "Restart: its worker got a stop notice. It continued from its save. Lost "
    )
    assert cloud.client("deadline").get_job(**job.ids)["parameters"]["OnSpot"] == {"string": "true"}
    for folder in ("home/results", "latest"):
        assert (user.project / "out/trials/main" / folder / "starts").read_text() == "started\n" * 2
