"""The script of `make test-aws`, against the rehearsal cloud."""

import re
import signal
import sys

import pytest

from tests.projects import commit
from tests.real_aws.checks import CHECKS
from tests.rehearsal.worker.host import write_command
from tests.rehearsal.workstation import REPOSITORY, read_until

COMMAND = (sys.executable, "-m", "tests.real_aws.run")


@pytest.fixture(autouse=True)
def _leaves_nothing(cloud, user):
    user.environment |= cloud.machine_environment | {"PYTHONPATH": str(REPOSITORY)}
    # As in a checkout, whose packages the checks mustn't get.
    commit(user.project, {".gitignore": "runs/", "requirements.txt": "no-such-package"})
    yield
    assert not cloud.state.records["farm"]
    assert not cloud.client("s3").list_buckets()["Buckets"]
    assert not cloud.client("logs").describe_log_groups()["logGroups"]
    assert not (user.home / ".deadline/config").exists()
    assert not (user.home / ".config/cuda-farm").exists()


def results(output):
    return dict(re.findall(r"(?m)^(\w[\w ]+?) +(passed|FAILED|not run)\b", output))


@pytest.mark.long
def test_it_asks_before_it_spends(user):
    assert "Go on? [y/N]: \nError: Nothing was deployed." in user.run(*COMMAND, input="", expect=1)
    assert not (user.project / "runs").exists()


@pytest.mark.slow
def test_after_a_failure_it_goes_on_and_when_stopped_it_removes_everything(user):
    # With no conda-forge, there is no cuda-hello to install.
    only = ("--only=GPU test", "--only=Its kernel", "--only=RL training", "--only=Gaussian splat")
    with user.start(*COMMAND, *only, "--yes") as process:
        output = read_until(process, "Submitted RL training")
        process.send_signal(signal.SIGTERM)
        output += process.communicate(timeout=120)[0]
    assert process.returncode == 1
    assert results(output) == {
        "Deployment": "passed",
        "GPU test": "passed",
        "Its kernel": "FAILED",
        "RL training": "FAILED",
        "Gaussian splat": "not run",
        "Removal": "passed",
    }


@pytest.mark.slow
def test_it_questions_the_worker_and_cancels_a_job(user, monkeypatch):
    monkeypatch.setenv("REHEARSAL_CONDA_REFUSES", "undocumented")
    names = ["Conda environment", "Its reuse", "Folder and hash", "Job user", "Whole card"]
    names += ["Overcommit", "Large input", "Cancellation", "Own machine"]
    output = user.run(*COMMAND, *(f"--only={name}" for name in names), "--yes")
    assert results(output) == dict.fromkeys(["Deployment", *names, "Removal"], "passed")
    assert re.search("Its reuse .*/home/.persistent_envs/", output)
    assert re.search("Folder and hash .*refused with exit code 2: .*ENV_DIR can't be", output)
    assert re.search("Job user .*job-user, with the ID of", output)
    assert re.search("Whole card .*A10G .*23028 MiB", output)


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("entered", "CONDA_PREFIX is"),
        ("reused", "isn't the environment that the last check entered"),
        ("user", "someone, with the ID of"),
        ("whole_card", "NVIDIA L4-6Q, 5722 MiB"),
    ],
)
def test_a_worker_that_is_not_as_assumed_fails_its_question(user, tmp_path, question, reason):
    write_command(tmp_path / "nvidia-smi", "sh", "-c", "echo NVIDIA L4-6Q, 5722")
    env = {"PATH": f"{tmp_path}:{user.environment['PATH']}", "USER": "someone"}
    script = REPOSITORY / "tests/real_aws/questions/ask.py"
    output = user.run(sys.executable, script, question, env=env | {"CONDA_PREFIX": "."}, expect=1)
    assert re.match(f"openjd_fail: .*{reason}", output)


@pytest.mark.slow
def test_every_check_gets_as_far_as_it_can_without_a_gpu(user, real_packages):
    # The image's registry is no server of ours.
    only = [f"--only={check.name}" for check in CHECKS if check.name != "Container image"]
    output = user.run(*COMMAND, *only, input="y\n", expect=1, timeout=3000)
    reasons = {
        "Its kernel": "no working GPU",
        "A PyTorch script": "cuda",  # a CUDA build doesn't solve without a driver
        "Its own PyTorch": "CUDA|NVIDIA",
        "RL training": "cuda",
        "Gaussian splat": "Run `cuda-farm build gsplat`|CUDA doesn't work",
    }
    failed = [name for name, result in results(output).items() if result != "passed"]
    assert failed == list(reasons), output
    for name, reason in reasons.items():
        assert re.search(f"{name} .*({reason})", output)
