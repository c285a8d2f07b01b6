"""Installs conda packages for a program that can't have them from CondaPackages."""

import asyncio
import os
import re
from collections.abc import Sequence
from pathlib import Path

from cuda_farm.worker.errors import FarmError

MIRROR_VARIABLE = "CUDA_FARM_CONDA_FORGE"


class Unsolvable(FarmError):
    """The channels answered, and lack the packages or a set of them that fits."""


def conda_forge() -> str:
    return os.environ.get(MIRROR_VARIABLE) or "conda-forge"


def install_conda_packages(
    packages: Sequence[str], prefix: Path, *, first_from: Sequence[str] = ()
) -> None:
    """From those channels, and then conda-forge."""
    import rattler
    from rattler.exceptions import SolverError
    from rattler.networking.middleware import RetryMiddleware, S3Middleware

    async def install() -> None:
        client = rattler.Client([RetryMiddleware(5), S3Middleware()])
        gateway = rattler.Gateway(client=client)
        for channel in first_from:  # or a package of the last minutes could go unseen
            gateway.clear_repodata_cache(channel, clear_disk=True)
        records = await rattler.solve(
            [*first_from, conda_forge()],
            packages,
            gateway=gateway,
            virtual_packages=rattler.VirtualPackage.detect(
                rattler.VirtualPackageOverrides.from_env()
            ),
        )
        await rattler.install(records, prefix, client=client, show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:  # its errors share no base class
        kind = Unsolvable if isinstance(error, SolverError) else FarmError
        said = re.sub(r"\?[^\s)]+", "", str(error))  # the query of an S3 address is a credential
        raise kind(f"{' '.join(packages)} can't be installed from conda-forge: {said}") from None
