"""A hook acts in a range of versions, so each minor version in it must continue exactly."""

import subprocess
import sys

import pytest

from cuda_farm.worker.hooks import for_lightning, for_transformers
from tests.hooks import test_lightning, test_transformers
from tests.hooks.plain_runs import assert_exact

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
    install = ["uv", "pip", "install", "--quiet", f"--target={folder}", f"{package}=={version}.*"]
    subprocess.run([sys.executable, "-m", *install, *options], check=True)
    job.env["PYTHONPATH"] = str(folder)
    return job


@pytest.mark.parametrize("version", minor_versions(for_transformers))
def test_each_transformers(tmp_path, version):
    beside = "middle" if version.startswith("4.") else "newest"  # for an Accelerate of its time
    job = test_transformers.job_of(
        tmp_path, "--augment --samples 48 --best", versions=beside, num_train_epochs=3
    )
    assert_exact(laid_over(job, "transformers", version), 10)


@pytest.mark.parametrize("version", minor_versions(for_lightning))
def test_each_lightning(tmp_path, version):
    beside = "oldest" if version < "2.4" else "newest"  # for a setuptools of its time
    job = test_lightning.job_of(tmp_path, "--augment", versions=beside, max_epochs=3)
    assert_exact(laid_over(job, "lightning", version, "--no-deps"), 10)
