"""ls, get, logs, cancel and --resume, on this machine."""

import json
import os
import shutil

import psutil
import pytest

import cuda_farm
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import read_until
from tests.release.stored import unpack

# It saves step N, and deletes the save before, once the test has made the file `go-N`.
TRAINER = """\
import json, os, pathlib, shutil, sys, time
checkpoints, out = (pathlib.Path(os.environ[n]) for n in ("CHECKPOINT_DIR", "OUTPUT_DIR"))
if "--lr" in sys.argv and sys.argv[sys.argv.index("--lr") + 1] == "1":
    (out / "metrics.json").write_text('{"loss": 0.5}'); sys.exit()
for step in (1, 2, 3):
    while not pathlib.Path(os.environ["GO"], f"go-{step}").exists(): time.sleep(0.05)
    print("step", step)
    (out / "notes.md").write_text(f"step {step}"); (out / "settings.json").open("a").close()
    (checkpoints / f"checkpoint-{step}").mkdir()
    (checkpoints / f"checkpoint-{step}/model").write_text(str(step))
    shutil.rmtree(checkpoints / f"checkpoint-{step - 1}", ignore_errors=True)
"""
ECHO = "import os, sys; print('got', sys.argv[1:], os.environ.get('A'), os.environ.get('B'))"


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(TRAINER)
    (tmp_path / "go-1").touch()
    return cuda_farm.Local()


def await_file(job, name):
    return wait_for(lambda: [file for file in job.ls() if file.path.endswith(name)], what=name)[0]


@pytest.mark.long
def test_get_follows_a_running_job_and_spares_the_users_files(local, tmp_path):
    options = {"parameters": {"CheckpointSeconds": 0.2}, "env": {"GO": tmp_path}, "detach": False}
    job = local.run("code/train.py", workdir="code", output="out", **options)
    assert await_file(job, "checkpoint-1/model").provisional
    trial = job.get(output="copy") / "trials/main"
    assert (trial / "checkpoint/checkpoint-1/model").read_text() == "1"
    assert job.logs(trial="main") == "step 1\n"
    (trial / "notes.md").write_text("mine")
    unchanged = (trial / "settings.json").stat().st_ino

    (tmp_path / "go-2").touch()
    assert not await_file(job, "checkpoint-2/model").provisional
    job.get(output="copy")
    assert [path.name for path in (trial / "checkpoint").iterdir()] == ["checkpoint-2"]
    assert [(trial / name).read_text() for name in ("notes.md", "notes (1).md")] == [
        "mine",
        "step 2",
    ]
    assert (trial / "settings.json").stat().st_ino == unchanged
    job.get("checkpoint", output="part")
    assert [path.name for path in (tmp_path / "part").rglob("*") if path.is_file()] == ["model"]
    with pytest.raises(cuda_farm.FarmError, match=r"no file model\.pt so far"):
        job.get("model.pt")

    (tmp_path / "go-3").touch()
    assert job.wait().succeeded
    job.get(output="copy")
    assert sorted(path.name for path in trial.iterdir()) == [
        *("checkpoint", "notes (1).md", "notes.md", "output.log", "settings.json")
    ]
    assert (trial / "output.log").read_text() == "step 1\nstep 2\nstep 3\n"
    assert [path.name for path in (trial / "checkpoint").iterdir()] == ["checkpoint-3"]


@pytest.mark.long
def test_a_cancelled_sweep_delivers_its_finished_trials_and_a_report(laptop, tmp_path):
    (laptop.project / "train.py").write_text(TRAINER)
    (laptop.project / "sweep.yaml").write_text("grid: {lr: [1, 2, 3]}")
    (tmp_path / "go-1").touch()
    sweep = ("-p", "SweepFile=sweep.yaml", "-p", "CoresPerTrial=999", "--env", f"GO={tmp_path}")
    with laptop.start("cuda-farm", "run", "train.py", "--local", *sweep, "--output", "out") as run:
        read_until(run, "[trial-002] step 1")
        refusal = laptop.cuda_farm("run", "train.py", "--local", "--resume", "out", expect=1)
        assert "that run hasn't ended" in refusal
        assert laptop.cuda_farm("logs", "out", "--tail", "1") == "[trial-002] step 1\n"
        assert "Cancelling train.py (local-" in laptop.cuda_farm("cancel", "out")
        output, _ = run.communicate(timeout=60)
    assert f"Report: {laptop.project / 'out/report.html'}" in output
    summary = json.loads((laptop.project / "out/summary.json").read_text())
    assert [trial["status"] for trial in summary["trials"]] == ["succeeded", "stopped", "stopped"]
    assert (summary["status"], summary["metrics"]) == ("stopped", {"loss": 0.5})
    assert summary["reason"] == "The job was cancelled with 2 trials unfinished."
    listing = json.loads(laptop.cuda_farm("ls", "out", "--json"))
    assert listing["status"] == "cancelled"
    model = "trials/trial-002/checkpoint/checkpoint-1/model"
    assert {"path": model, "size": 1, "provisional": True} in listing["files"]
    assert "already ended: cancelled" in laptop.cuda_farm("cancel", "out")
    assert "Did you mean trial-002?" in laptop.cuda_farm(
        "logs", "out", "--trial", "trial-02", expect=1
    )


@pytest.mark.long
def test_killing_the_runner_stops_the_trainer_and_its_work_is_delivered(local, tmp_path):
    job = local.run("code/train.py", output="out", env={"GO": tmp_path})
    wait_for(lambda: "step 1" in job.logs(), what="the first step")
    [runner] = [p for p in psutil.Process().children() if job.id in " ".join(p.cmdline())]
    family = runner.children(recursive=True)
    runner.kill()
    assert psutil.wait_procs(family, timeout=60)[1] == []
    result = job.wait()
    assert (result.status, result.resume) == ("failed", str(tmp_path / "out"))
    assert (result.output / "trials/main/checkpoint/checkpoint-1/model").exists()
    assert list(result.output.glob(".cuda-farm/scratch-*")) == []


@pytest.mark.long
def test_a_resume_merges_arguments_and_variables_unless_told_to_replace_them(local, tmp_path):
    (tmp_path / "code/train.py").write_text(ECHO)

    def run(*args, **options):
        notices = []
        job = local.run("code/train.py", args, on_event=notices.append, **options)
        assert job.wait().succeeded
        return job.logs(), [getattr(each, "text", "") for each in notices]

    run("--lr", "0.1", "--epochs", "3", env={"A": 1}, output="out")
    log, notices = run("--epochs", "5", env={"B": 2}, resume="out")
    assert "got ['--lr', '0.1', '--epochs', '5'] 1 2" in log
    assert "Resuming with: A=1 B=2 python code/train.py --lr 0.1 --epochs 5" in notices
    with pytest.raises(cuda_farm.FarmError, match="--replace-args"):
        run("data.csv", resume="out")
    assert "got ['data.csv'] None None" in run("data.csv", resume="out", replace_args=True)[0]


def test_a_run_of_the_first_release_gives_what_its_store_has(local, tmp_path):
    run = unpack(tmp_path / "stored") / "sweep"
    delivered = {p.relative_to(run): p.read_bytes() for p in run.glob("trials/**/*") if p.is_file()}
    for name in ("summary.json", "report.html"):
        (run / name).unlink()
    shutil.rmtree(run / "trials")
    result = local.job(run).wait()
    assert {name: (run / name).read_bytes() for name in delivered} == delivered
    assert [trial["status"] for trial in result.trials] == ["succeeded", "stopped"]


def test_a_path_of_the_wrong_kind_is_named(local, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    for options, message in (
        ({"output": "loop"}, "is a link that leads nowhere. Give a folder"),
        ({"resume": "loop"}, "holds no run to continue"),
        ({"parameters": {"SweepFile": "pipe"}}, "is a pipe or a device. Give a file"),
        ({"retries": -1}, "--retries -1: give a whole number"),
    ):
        with pytest.raises(cuda_farm.FarmError, match=message):
            local.run("code/train.py", **options)


def test_a_program_may_print_what_the_agent_does(local, tmp_path):
    lines = ["Process exit code: 0", "Phase: warmup", "--------- Epoch 1", "Process exit code: 1"]
    (tmp_path / "code/train.py").write_text(f"print(*{lines!r}, sep='\\n')")
    job = local.run("code/train.py")
    job.wait()
    assert "\n".join(lines) in job.logs()


@pytest.mark.long
def test_what_get_fetched_stays_when_the_store_has_gone(local, tmp_path):
    options = {"parameters": {"CheckpointSeconds": 0.2}, "env": {"GO": tmp_path}}
    job = local.run("code/train.py", workdir="code", output="out", **options)
    await_file(job, "checkpoint-1/model")
    job.get(output="copy")
    job.cancel()
    job.wait()
    shutil.rmtree("out")
    assert (job.get(output="copy") / "trials/main/checkpoint/checkpoint-1/model").exists()


@pytest.mark.long
def test_a_local_run_delivers_around_the_users_files(local, tmp_path):
    options = {"parameters": {"CheckpointSeconds": 0.2}, "env": {"GO": tmp_path}, "detach": False}
    job = local.run("code/train.py", workdir="code", output="out", **options)
    await_file(job, "checkpoint-1/model")
    trial = job.get() / "trials/main"
    for name in ("notes.md", "mine"):
        (trial / name).write_text("mine")
    (tmp_path / "go-2").touch()
    await_file(job, "checkpoint-2/model")
    (tmp_path / "go-3").touch()
    assert job.wait().succeeded
    names = ("notes.md", "mine", "notes (1).md", "output.log")
    assert [(trial / name).read_text()[:6] for name in names] == [
        "mine",
        "mine",
        "step 3",
        "step 1",
    ]
    assert [path.name for path in (trial / "checkpoint").iterdir()] == ["checkpoint-3"]


def test_a_mistyped_folder_is_not_looked_for_on_a_farm(laptop):
    assert "runs/absent: no such folder" in laptop.cuda_farm("ls", "runs/absent", expect=1)
