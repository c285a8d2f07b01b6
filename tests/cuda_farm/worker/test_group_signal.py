"""The agent's Rust runtime signals a task's whole process group, with no cancel_info.json."""

import json
import os
import signal
import threading

import pytest
from xxhash import xxh3_128

from tests.cuda_farm.worker.jobs import ARCHIVE, PRELUDE, Job
from tests.cuda_farm.worker.test_checkpoints import generations
from tests.cuda_farm.worker.test_inputs import OFFLINE, write_wheel
from tests.farms import GRACEFUL, deploy, step
from tests.rehearsal.loopback import LoopbackServer
from tests.rehearsal.processes import wait_for

TERMINATED = 128 + signal.SIGTERM
SAVES_SLOWLY = """
saves = int((CKPT / "saves").read_text()) if (CKPT / "saves").exists() else 0
def save(*_):
    time.sleep(0.5); (CKPT / "saves").write_text(str(saves + 1)); sys.exit()
signal.signal(signal.SIGTERM, save)
print("after", saves, "saves"); time.sleep(600)
"""


def test_the_program_and_its_data_loader_are_outside_the_group(tmp_path):
    script = """
    if (loader := os.fork()) == 0:
        time.sleep(600)
    def save(*_):
        time.sleep(0.5)
        (CKPT / "state").write_text(str(os.waitpid(loader, os.WNOHANG))); sys.exit()
    signal.signal(signal.SIGTERM, save)
    (SHARED / "ready").touch(); time.sleep(600)
    """
    job = Job(tmp_path, script)
    process = job.start(process_group=0)
    job.await_file("ready")
    os.killpg(process.pid, signal.SIGTERM)
    assert "The checkpoint is stored." in job.wait(process, expect=TERMINATED)
    assert job.file("checkpoint/state").read_text() == "(0, 0)"


@pytest.mark.long
def test_a_save_is_stored_though_the_notice_is_shorter_than_assumed(tmp_path, bucket):
    script = """
    if (CKPT / "state").exists(): tell(state=(CKPT / "state").read_text()); sys.exit()
    signal.signal(signal.SIGTERM, lambda *_: (CKPT / "state").write_text("saved"))
    (SHARED / "ready").touch(); time.sleep(600)
    """
    job = Job(tmp_path, script, env=bucket.job(), CheckpointSeconds=600)
    process = job.start(process_group=0)
    job.await_file("ready")
    os.killpg(process.pid, signal.SIGTERM)
    wait_for(lambda: generations(bucket), what="the sync")
    os.killpg(process.pid, signal.SIGKILL)
    job.wait(process, expect=-signal.SIGKILL)
    wait_for(lambda: not job.processes(), what="the program to go")
    assert job.resumed(Resume="").run().facts() == {"state": "saved"}


def signalling_index(processes, wheel=None):
    """A package index that signals the first task which asks it, and then serves `wheel`."""
    asked = threading.Event()

    def serve(request):
        if not asked.is_set():
            asked.set()
            os.killpg(processes[0].pid, signal.SIGTERM)
        elif wheel and request.target.endswith(".whl"):
            return 200, {}, wheel.read_bytes()
        elif wheel:
            return 200, {"Content-Type": "text/html"}, f'<a href="{wheel.name}">x</a>'.encode()
        return None

    return LoopbackServer(serve)


def test_a_signal_during_the_jobs_install_is_not_taken_for_a_failed_install(tmp_path, bucket):
    (tmp_path / "requirements.txt").write_text("tiny")
    script = "import tiny; tell(version=tiny.VERSION)"
    started = []
    with signalling_index(started, write_wheel(tmp_path, "1.0")) as index:
        env = bucket.job() | OFFLINE | {"PIP_FIND_LINKS": index.url}
        job = Job(tmp_path, script, env=env, Requirements=tmp_path / "requirements.txt")
        started.append(job.start(process_group=0))
        assert "couldn't install" not in job.wait(started[0], expect=TERMINATED)
        wait_for(lambda: not job.processes(), what="pip to go")
        assert job.resumed(Resume="").run().facts() == {"version": "1.0"}


@pytest.mark.long
def test_a_signal_during_the_runtimes_own_install_leaves_nothing_to_reuse(tmp_path):
    started = []
    with signalling_index(started) as index:
        env = OFFLINE | {"PIP_FIND_LINKS": index.url, "DEADLINE_WORKER_ID": "worker-1"}
        job = Job(tmp_path, "", env=env)
        started.append(job.start(process_group=0))
        assert "openjd_fail" not in job.wait(started[0], expect=TERMINATED)
    wait_for(lambda: not job.processes(), what="pip to go")
    cache = tmp_path / "cache/cuda-farm/runtime"
    assert sorted(path.suffix for path in cache.iterdir()) == ["", ".lock"]


@pytest.mark.long
def test_under_the_rust_runtime_a_spot_notice_and_a_cancellation_each_store_a_save(
    cloud, tmp_path, monkeypatch
):
    monkeypatch.setenv("REHEARSAL_SESSION_RUNTIME", "rust")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(PRELUDE + SAVES_SLOWLY)
    session = "{{Session.WorkingDirectory}}"
    arguments = [f"Session={session}", f"OutputDir={session}/out", f"CodeDir={tmp_path}/code"]
    arguments += ["Command=python train.py", f"Variables=SHARED={tmp_path}"]
    run = step("Run", 'exec python3 "$@"', str(ARCHIVE), "run", *arguments, action=GRACEFUL)
    farm = deploy(cloud)
    job = farm.submit(run, maxRetriesPerTask=1)
    job.wait_for_line("after 0 saves")
    job.host.give_spot_notice()
    job.wait_for_line("after 1 saves")
    cloud.client("deadline").update_job(**job.ids, targetTaskRunStatus="CANCELED")
    assert (job.wait(), job.attempts) == ("CANCELED", ["INTERRUPTED", "CANCELED"])
    key = f"DeadlineCloud/Checkpoints/{job.ids['jobId']}/trials/main"
    stored = json.load(cloud.client("s3").get_object(Bucket=farm.bucket, Key=key)["Body"])
    assert stored["snapshots"][0]["files"]["checkpoint/saves"]["hash"] == xxh3_128(b"2").hexdigest()
