"""Downloads the conda_build bundle's tools into a folder channel, for tests with no network.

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


async def download(packages):
    present = rattler.VirtualPackage.detect()
    for record in await rattler.solve(["conda-forge"], packages, virtual_packages=present):
        (MIRROR / record.subdir).mkdir(parents=True, exist_ok=True)
        urllib.request.urlretrieve(record.url, MIRROR / record.subdir / record.file_name)
    await index_fs(MIRROR)


if __name__ == "__main__":
    sys.path.append("job_bundles/conda_build/scripts")
    from farm_build.rattler_build import PACKAGES

    asyncio.run(download(PACKAGES))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
