"""Downloads the tools that workers install into a folder channel, for tests with no network.

Usage: python -m tests.rehearsal.conda_tools
"""

import asyncio
import os
import sys
import urllib.request
from pathlib import Path

import rattler
from rattler.index import index_fs

MIRROR = Path(sys.prefix, "rehearsal", "conda-forge")
# For projects that ask for another Python than the tests' own.
OTHER_PYTHON = "3.10"


async def download(*package_lists):
    present = rattler.VirtualPackage.detect()
    for packages in package_lists:
        for record in await rattler.solve(["conda-forge"], packages, virtual_packages=present):
            (MIRROR / record.subdir).mkdir(parents=True, exist_ok=True)
            urllib.request.urlretrieve(record.url, MIRROR / record.subdir / record.file_name)
    await index_fs(MIRROR)


if __name__ == "__main__":
    sys.path.append("job_bundles/conda_build/scripts")
    from cuda_farm.core.registry import CRANE
    from cuda_farm.worker.environments.images import APPTAINER
    from farm_build.rattler_build import PACKAGES

    on_linux = [APPTAINER] if sys.platform == "linux" else []
    asyncio.run(download(PACKAGES, CRANE, [f"python {OTHER_PYTHON}.*", "pip"], *on_linux))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
