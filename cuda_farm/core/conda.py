"""Installs conda packages for a program that can't have them from CondaPackages."""

import asyncio
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from cuda_farm.core.errors import FarmError

MIRROR_VARIABLE = "CUDA_FARM_CONDA_FORGE"
MAX_PACKAGES_NAMED = 20
# After `pytorch`. conda-forge prefers that build only by its number, so a CPU build can win.
CUDA_BUILD = "[build=cuda*]"


class Unsolvable(FarmError):
    """The channels answered, and lack the packages or a set of them that fits."""


def conda_forge() -> str:
    return os.environ.get(MIRROR_VARIABLE) or "conda-forge"


def install_conda_packages(
    packages: Sequence[str],
    prefix: Path,
    *,
    first_from: Sequence[str] = (),
    channels: Sequence[str] = (),
    constraints: Sequence[str] = (),
) -> None:
    """From `first_from`, which are read afresh, then `channels`, and last conda-forge."""
    import rattler
    from rattler.exceptions import SolverError
    from rattler.networking.middleware import RetryMiddleware, S3Middleware

    names = dict.fromkeys([*first_from, *channels, "conda-forge"])
    sources = [conda_forge() if name == "conda-forge" else name for name in names]

    async def install() -> None:
        client = rattler.Client([RetryMiddleware(5), S3Middleware()])
        gateway = rattler.Gateway(client=client)
        for channel in first_from:  # or a package of the last minutes could go unseen
            gateway.clear_repodata_cache(channel, clear_disk=True)
        solve = functools.partial(
            rattler.solve,
            sources,
            [rattler.MatchSpec(spec) for spec in packages],  # which reads conda's older forms too
            gateway=gateway,
            constraints=constraints,
            virtual_packages=rattler.VirtualPackage.detect(
                rattler.VirtualPackageOverrides.from_env()
            ),
        )
        try:
            records = await solve()
        except SolverError:
            if not channels:
                raise
            # By default conda also takes a package from a later channel, where it must.
            records = await solve(channel_priority=rattler.ChannelPriority.Disabled)
        await rattler.install(records, prefix, client=client, show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:  # its errors share no base class
        kind = Unsolvable if isinstance(error, SolverError) else FarmError
        said = re.sub(r"\?[^\s)]+", "", str(error))  # the query of an S3 address is a credential
        what = " ".join(packages) if len(packages) <= MAX_PACKAGES_NAMED else "The packages"
        where = ", ".join([*channels, *(() if "conda-forge" in channels else ["conda-forge"])])
        raise kind(f"{what} can't be installed from {where}: {said}") from None
