"""The Train step's environment: puts a Python with PyTorch first on the PATH of a worker."""

import json
import os

from cuda_farm.core.cache import CacheEntry
from cuda_farm.core.conda import Unsolvable, install_conda_packages
from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from farm_splat.packages import farm_channels, packages_to_install


def main(parameters: dict[str, str]) -> None:
    if not (packages := packages_to_install(parameters)):
        return
    channels = farm_channels()
    say(f"openjd_status: Installing {' '.join(packages)}")
    # A warm worker solves again, so that it sees a new build, and installs only what differs.
    with CacheEntry("trainer", " ".join([*packages, *channels]).encode()) as entry:
        try:
            install_conda_packages(packages, entry.folder, first_from=channels)
        except Unsolvable as error:
            if parameters["Device"] == "cpu":
                raise
            raise FarmError(f"Run `cuda-farm build gsplat`, then submit again. {error}") from None
    path = os.pathsep.join([str(entry.folder / "bin"), *os.get_exec_path()])
    say(f"openjd_env: {json.dumps(f'PATH={path}')}")
