"""A hook acts in a range of versions, so each minor version in it must continue exactly."""

import subprocess
import sys

import pytest

from cuda_farm.worker.hooks import for_keras, for_lightning, for_stable_baselines3, for_transformers
from tests.hooks import (
    test_keras,
    test_lightning,
    test_stable_baselines3,
    test_transformers,
    test_ultralytics,
)
from tests.hooks.plain_runs import assert_exact
from tests.hooks.trainings import finish, interrupt

pytestmark = pytest.mark.slow

LAST_OF_MAJOR = {"Transformers": (4, 57)}


def minor_versions(hook):
    version, newest = (tuple(map(int, end.split("."))) for end in (hook.OLDEST, hook.NEWEST))
    while version <= newest:
        yield "{}.{}".format(*version)
        is_last = version == LAST_OF_MAJOR.get(hook.NAME)
        version = (version[0] + 1, 0) if is_last else (version[0], version[1] + 1)


def laid_over(job, package, version, *options):
    """Puts the last release of that version ahead of the job's own."""
    folder = job.folder / "version"
    wanted = version if version.count(".") == 2 else f"{version}.*"
    install = ["uv", "pip", "install", "--quiet", f"--target={folder}", f"{package}=={wanted}"]
    subprocess.run([sys.executable, "-m", *install, *options], check=True)
    job.env["PYTHONPATH"] = str(folder)
    return job


@pytest.mark.parametrize("version", list(minor_versions(for_transformers)))
def test_each_transformers(tmp_path, version):
    job = test_transformers.job_of(
        tmp_path, "--augment --samples 48 --best", versions="middle", num_train_epochs=3
    )
    assert_exact(laid_over(job, "transformers", version), 10)


@pytest.mark.parametrize("version", list(minor_versions(for_lightning)))
def test_each_lightning(tmp_path, version):
    beside = "oldest" if version < "2.4" else "newest"  # for a setuptools of its time
    job = test_lightning.job_of(tmp_path, "--augment", versions=beside, max_epochs=3)
    assert_exact(laid_over(job, "lightning", version, "--no-deps"), 10)


def assert_continues_as_plain(tests, job, *, after_steps):
    first, last = interrupt(job, "SIGTERM", after_steps=after_steps), finish(job)
    assert last.steps()[0] == first.steps()[-1] + 1, last.log
    tests.assert_same_as_plain(job, last)


@pytest.mark.parametrize("version", list(minor_versions(for_keras)))
def test_each_keras(tmp_path, version):
    job = laid_over(test_keras.keras_job(tmp_path), "keras", version, "--no-deps")
    assert_continues_as_plain(test_keras, job, after_steps=28)


@pytest.mark.parametrize("version", list(minor_versions(for_stable_baselines3)))
def test_each_stable_baselines3(tmp_path, version):
    job = test_stable_baselines3.sb3_job(tmp_path, "PPO", versions="oldest")
    laid_over(job, "stable-baselines3", version, "--no-deps")
    assert_continues_as_plain(test_stable_baselines3, job, after_steps=15)


# It has hundreds of releases in each minor version.
@pytest.mark.parametrize("version", ["8.3.0", "8.3.120", "8.3.200", "8.3", "8.4.0", "8.4.90"])
def test_some_ultralytics(tmp_path, version):
    job = test_ultralytics.yolo_job(tmp_path, versions="ultralytics-oldest")
    laid_over(job, "ultralytics", version, "--no-deps")
    first, last = interrupt(job, "SIGTERM", after_steps=7), finish(job)
    plain = test_ultralytics.assert_same_as_plain(job, last)
    assert test_ultralytics.batches(first.log, last.log) == test_ultralytics.batches(plain)
