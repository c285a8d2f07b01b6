"""What the host does to a run isn't held against its trials."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pynvml
import pytest

from tests.cuda_farm.worker.jobs import ARCHIVE, Job
from tests.cuda_farm.worker.test_checkpoints import on_another_worker, results
from tests.rehearsal.processes import wait_for

SWEEP = {"sweep": "grid: {n: [1, 2, 3]}", "CoresPerTrial": 999}


def test_a_full_disk_fails_the_job_and_none_of_its_trials(tmp_path):
    small = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*small, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs a mount namespace")
    script = "(CKPT / 'state').write_bytes(bytes(2**25 if ARGS['--n'] == '2' else 1))"
    job = Job(tmp_path, script, **SWEEP)
    job.output.mkdir()
    parameters = job.parameters | {"OutputDir": job.output, "Session": tmp_path}
    steps = (
        'mount -t tmpfs -o size=8m tmpfs "$2" && "$0" "$1" run "${@:3}" && "$0" "$1" report "$2" '
        '&& cp -r "$2" kept'
    )
    arguments = [sys.executable, ARCHIVE, job.output, *(f"{k}={v}" for k, v in parameters.items())]
    subprocess.run([*small, "bash", "-c", steps, *arguments], env=job.env, cwd=tmp_path, check=True)
    job.output = tmp_path / "kept"
    summary = json.loads((job.output / "summary.json").read_text())
    assert [trial["status"] for trial in summary["trials"]] == ["succeeded", "stopped", "stopped"]
    assert summary["status"] == "failed"
    assert summary["reason"].startswith("The job couldn't go on, as the disk (8.0 MiB) was full.")
    assert (job.output / "report.html").stat().st_size


@pytest.mark.long
@pytest.mark.parametrize("error", [pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_UNKNOWN])
def test_a_vanished_gpu_is_retried_elsewhere_but_not_for_ever(tmp_path, bucket, gpus, error):
    script = """
    if ARGS["--n"] == "2":
        Path(os.environ["FAKE_NVML"], "lost").write_text(os.environ["ERROR"])
        sys.exit("CUDA error: unknown error")
    """
    job = Job(tmp_path, script, env=bucket.job() | gpus("23034 ok L4"), **SWEEP)
    job.env["ERROR"] = str(error)
    for code in (75, 75, 0):
        Path(job.env["FAKE_NVML"], "lost").unlink(missing_ok=True)
        assert "GPU 0 (L4) stopped answering" in job.wait(
            on_another_worker(job).start(), expect=code
        )
    job.report()
    assert [trial["status"] for trial in job.summary["trials"]] == [
        "succeeded",
        "stopped",
        "stopped",
    ]
    assert (job.summary["status"], len(results(bucket))) == ("failed", 1)


def test_no_file_can_fail_the_report(tmp_path):
    job = Job(tmp_path, r"open(b'caf\xe9.txt', 'w').write('1')").run()
    (job.output / "workers/1 (1).json").write_text("a download's copy")
    assert "caf\ufffd.txt" in (job.report().output / "report.html").read_text()
    (job.output / "report.html").unlink()
    (job.output / "report.html").mkdir()
    assert job.report().summary["status"] == "succeeded"
    assert "report.html couldn't be made" in job.log


@pytest.mark.long
def test_a_local_folder_has_one_owner_and_a_dead_one_leaves_nothing(tmp_path):
    script = """
    if (SHARED / "temporary").exists(): sys.exit()
    (SHARED / "temporary").symlink_to(os.environ["TMPDIR"]); time.sleep(600)
    """
    job = Job(tmp_path, script)
    first = psutil.Process((process := job.start()).pid)
    job.await_file("temporary")
    assert "is in use by a run that hasn't ended" in job.wait(job.resumed().start(), expect=1)
    family = [first, *first.children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # as a power cut does, the janitor too
        for member in family:
            member.send_signal(number)
    job.wait(process, expect=-9)
    temporary = (job.shared / "temporary").resolve(strict=True)
    (job.shared / "temporary").unlink()
    (job.shared / "temporary").touch()
    job.resumed().run()
    wait_for(lambda: not temporary.exists(), what="the temporary folder to go", seconds=5)
    assert list(job.output.glob(".cuda-farm/scratch-*")) == []
