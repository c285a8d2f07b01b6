"""Signals, time limits, and what they leave behind."""

import json
import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.rehearsal.processes import wait_for

TERMINATED = 143
COUNTS = """
step = int((CKPT / "step").read_text()) if (CKPT / "step").exists() else 0
print("from", step)
def save(*_):
    (CKPT / "step").write_text(str(step)); sys.exit(0)
signal.signal(signal.SIGTERM, save)
(OUT / f"best-{step}").touch(); Path(f"beside-{step}").touch()
while step < int(ARGS.get("--steps", 2)):
    step += 1
    (SHARED / f"at-{step}").touch()
    if not (SHARED / "free").exists(): time.sleep(600)
metrics(steps=step)
"""
FAMILY = """
sleeper = [sys.executable, "-c", "import time; time.sleep(600)", str(SHARED)]
subprocess.Popen(sleeper)
subprocess.Popen(sleeper, start_new_session=True)
subprocess.Popen(sleeper, env={})
subprocess.run(["sh", "-c", '"$@" &', "sh", *sleeper], start_new_session=True)
"""


def give_notice(job, process, seconds=120):
    end = datetime.now(UTC) + timedelta(seconds=seconds)
    (job.session / "cancel_info.json").write_text(json.dumps({"NotifyEnd": end.isoformat()}))
    process.terminate()
    return job.wait(process, expect=TERMINATED)


def test_a_program_saves_on_sigterm_and_continues_with_its_outputs(tmp_path):
    job = Job(tmp_path, COUNTS)
    process = job.start()
    job.await_file("at-1")
    assert "The checkpoint is stored." in give_notice(job, process)
    (job.shared / "free").touch()
    job.resumed().run()
    assert job.file("output.log").read_text() == "from 0\nfrom 1\n"
    assert all(job.file(name).exists() for name in ("best-0", "beside-0", "best-1"))
    assert (job.summary["status"], job.trials["main"]["resumed"]) == ("succeeded", True)


@pytest.mark.long
def test_max_hours_stops_a_sweep_ready_to_resume(tmp_path):
    sweep = "grid: {steps: [0, 2, 3]}\nmaximize: steps"
    job = Job(tmp_path, COUNTS, sweep=sweep, CoresPerTrial=999, MaxHours=3 / 3600).run()
    assert [row["status"] for row in job.summary["trials"]] == ["succeeded", "stopped", "stopped"]
    assert job.summary["reason"] == "The time limit passed with 2 trials unfinished."
    (job.shared / "free").touch()
    job.output, earlier = tmp_path / "second", job.output
    job.resumed(Resume=earlier, MaxHours=0).run()
    assert "[trial-001]" not in job.log
    assert "[trial-002] from 1" in job.log
    assert [row["metrics"]["steps"] for row in job.summary["trials"]] == [3, 2, 0]
    assert job.file("best-0", "trial-001").exists()


def test_a_finished_run_continues_only_with_another_command(tmp_path):
    job = Job(tmp_path, "(CKPT / 'n').open('a').write('x')").run()
    assert "Nothing is left to run" in job.resumed().run().log
    assert job.file("checkpoint/n").read_text() == "x"
    job.resumed(Command="python train.py --epochs 20").run()
    assert job.file("checkpoint/n").read_text() == "xx"


def test_another_runs_folder_is_left_alone(tmp_path):
    job = Job(tmp_path, "").run()
    assert "holds another run" in job.wait(job.resumed(Resume="").start(), expect=1)


@pytest.mark.parametrize("ending", ["exit", "SIGTERM", "SIGKILL"])
def test_no_child_outlives_its_task(tmp_path, ending):
    job = Job(tmp_path, FAMILY + "(SHARED / 'ready').touch(); await_file('go')")
    process = job.start()
    job.await_file("ready")
    assert len(job.processes()) >= 6
    if ending == "exit":
        (job.shared / "go").touch()
    else:
        process.send_signal(getattr(signal, ending))
    job.wait(process, expect={"exit": 0, "SIGTERM": TERMINATED, "SIGKILL": -9}[ending])
    wait_for(lambda: not job.processes(), what="the children to go", seconds=10)
    wait_for(lambda: not list(job.output.glob("*/scratch-*")), what="the scratch folder to go")


def test_the_signal_passes_a_shell_and_spares_the_data_loaders_until_the_save(tmp_path):
    script = """
    if (loader := os.fork()) == 0:
        time.sleep(600)
    def save(*_):
        time.sleep(0.5)
        subprocess.run(["sleep", "0.3"], check=True)
        (CKPT / "state").write_text(str(os.waitpid(loader, os.WNOHANG))); sys.exit()
    signal.signal(signal.SIGTERM, save)
    (SHARED / "ready").touch(); time.sleep(600)
    """
    job = Job(tmp_path, script, Command="bash -c 'python train.py; echo after'")
    process = job.start()
    job.await_file("ready")
    give_notice(job, process)
    assert job.file("checkpoint/state").read_text() == "(0, 0)"
    assert not job.processes()


def test_a_program_that_ignores_the_signal_is_killed_in_time_to_upload(tmp_path):
    script = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    (CKPT / "state").write_text("1"); (SHARED / "ready").touch(); time.sleep(600)
    """
    job = Job(tmp_path, script)
    process = job.start()
    job.await_file("ready")
    assert "The checkpoint is stored." in give_notice(job, process, seconds=2)


@pytest.mark.long
def test_the_signal_waits_for_a_save_that_is_under_way(tmp_path):
    script = """
    with (CKPT / "state").open("w", buffering=1) as file:
        print("first", file=file); (SHARED / "ready").touch(); time.sleep(1.5)
        print("second", file=file)
    time.sleep(600)
    """
    job = Job(tmp_path, script)
    process = job.start()
    job.await_file("ready")
    give_notice(job, process)
    assert job.file("checkpoint/state").read_text() == "first\nsecond\n"


def test_the_signal_does_not_fall_between_the_files_of_one_save(tmp_path):
    script = """
    for n in map(str, range(999)):
        (CKPT / "model").write_text(n); (SHARED / "ready").touch(); time.sleep(0.15)
        (CKPT / "optimizer").write_text(n); time.sleep(0.7)
    """
    job = Job(tmp_path, script)
    process = job.start()
    job.await_file("ready")
    give_notice(job, process)
    assert job.file("checkpoint/model").read_text() == job.file("checkpoint/optimizer").read_text()


def test_a_handlers_save_counts_though_a_file_was_open(tmp_path):
    script = """
    file = (CKPT / "notes").open("w")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(not (CKPT / "state").write_text("1")))
    (SHARED / "ready").touch(); time.sleep(600)
    """
    job = Job(tmp_path, script)
    process = job.start()
    job.await_file("ready")
    assert "The checkpoint is stored." in give_notice(job, process, seconds=4)


def test_a_resumed_run_that_fails_in_its_save_keeps_the_earlier_checkpoint(tmp_path):
    script = """
    if "--read" in ARGS: tell(state=(CKPT / "state").read_text()); sys.exit()
    (CKPT / "state").write_text(ARGS["--write"]); sys.exit(ARGS["--write"] == "ha")
    """
    job = Job(tmp_path, script, Command="python train.py --write 'good and whole'").run()
    for name, arguments in (("second", "--write ha"), ("third", "--read it")):
        job.resumed(Command=f"python train.py {arguments}").output = tmp_path / name
        job.run()
    assert job.facts() == {"state": "good and whole"}
    assert (tmp_path / "second/trials/main/checkpoint-maybe-half-written/state").exists()
