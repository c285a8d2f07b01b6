"""The three recipes, really built and installed. gsplat takes a quarter of an hour on two cores."""

import re
import subprocess

import pytest

from tests.farms import deploy
from tests.job_bundles.conda_build.environments import install

pytestmark = pytest.mark.slow


def compiled_for(commands, binary):
    listing = subprocess.check_output([commands / "cuobjdump", "--list-elf", binary], text=True)
    return set(re.findall(r"sm_\d+", listing))


def test_cuda_hello_goes_from_the_build_queue_to_a_job(cloud, user, real_packages, tmp_path):
    farm = deploy(cloud, "fleets: {cuda: {gpus: [t4, l4, rtx-pro-4500]}}")
    example = user.cuda_farm("build", "cuda-hello", timeout=900).splitlines()[-1].split()
    # The worker's GPU is simulated, so the program runs as far as its first CUDA call.
    assert "cuda-hello: no working GPU: " in user.run(*example, expect=1)

    s3, channel = cloud.client("s3"), tmp_path / "channel"
    for item in s3.list_objects_v2(Bucket=farm.bucket, Prefix="Conda/")["Contents"]:
        path = channel / item["Key"].removeprefix("Conda/Default/")
        path.parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(farm.bucket, item["Key"], path)
    commands = install(channel, tmp_path / "env", "cuda-hello", "cuda-cuobjdump")
    assert compiled_for(commands, commands / "cuda-hello") == {"sm_75", "sm_89", "sm_120"}


def test_gsplat_has_its_kernels_and_needs_no_compiler(splat_commands):
    script = "from gsplat.cuda._backend import _C; print(_C.__file__)"
    library = subprocess.check_output([splat_commands / "python", "-c", script], env={}, text=True)
    assert compiled_for(splat_commands, library.splitlines()[-1]) == {"sm_86"}


def test_nerfstudio_has_splatfacto_and_its_export(splat_commands):
    for command, option in (
        (["ns-train", "splatfacto"], "--max-num-iterations"),
        (["ns-export", "gaussian-splat"], "--load-config"),
    ):
        words = [splat_commands / command[0], command[1], "--help"]
        assert option in subprocess.check_output(words, env={"COLUMNS": "200"}, text=True)
