import os
from pathlib import Path

import pytest

from tests.bundle_scripts import use_bundle
from tests.job_bundles.conda_build.environments import install
from tests.rehearsal.workstation import Workstation


@pytest.fixture(scope="session")
def splat_commands(tmp_path_factory):
    """What a GPU worker installs, from our builds. SLOW_TEST_CHANNEL keeps those between runs."""
    use_bundle("gsplat_pipeline")
    from farm_splat.packages import FOR_CUDA

    folder = tmp_path_factory.mktemp("splat")
    channel = Path(os.environ.get("SLOW_TEST_CHANNEL") or folder / "channel")
    laptop = Workstation(folder)
    laptop.environment |= os.environ | {"PATH": laptop.environment["PATH"]}
    for name in ("gsplat", "nerfstudio"):
        if not any(channel.glob(f"*/{name}-*.conda")):
            options = ("--local", "--channel", channel, "--architectures", "8.6")
            laptop.cuda_farm("build", name, *options, timeout=3600)
    return install(channel, folder / "env", "nerfstudio", *FOR_CUDA.split(), "cuda-cuobjdump")
