"""The script of `make test-aws`, against the rehearsal cloud."""

import re
import signal
import sys

import pytest

from tests.rehearsal.workstation import REPOSITORY, read_until

COMMAND = (sys.executable, "-m", "tests.real_aws.run")


@pytest.fixture(autouse=True)
def _leaves_nothing(cloud, user):
    user.environment["PYTHONPATH"] = str(REPOSITORY)
    yield
    assert not cloud.state.records["farm"]
    assert not cloud.client("s3").list_buckets()["Buckets"]
    assert not cloud.client("logs").describe_log_groups()["logGroups"]
    assert not (user.home / ".deadline/config").exists()


def results(output):
    return dict(re.findall(r"(?m)^(\w[\w ]+?) +(passed|FAILED|not run)\b", output))


def test_it_asks_before_it_spends(user):
    assert "Go on? [y/N]: \nError: Nothing was deployed." in user.run(*COMMAND, input="", expect=1)
    assert not (user.project / "runs").exists()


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
def test_every_check_gets_as_far_as_it_can_without_a_gpu(user, real_packages):
    output = user.run(*COMMAND, input="y\n", expect=1, timeout=2400)
    failed = [name for name, result in results(output).items() if result != "passed"]
    assert failed == ["Its kernel", "A PyTorch script", "Gaussian splat"], output
    assert re.search("Its kernel .*no working GPU", output)
    assert re.search("A PyTorch script .*(CUDA|NVIDIA)", output)
    assert re.search("Gaussian splat .*(Run `cuda-farm build gsplat`|CUDA doesn't work)", output)
