"""Clean environments of what a test has built."""

import asyncio

import rattler


def install(channel, prefix, *packages):
    async def solve_and_install():
        overrides = rattler.VirtualPackageOverrides(cuda=rattler.Override.string("13.0"))
        present = rattler.VirtualPackage.detect(overrides)
        channels = [channel.as_uri(), "conda-forge"]
        records = await rattler.solve(channels, packages, virtual_packages=present)
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(solve_and_install())
    assert not [path for name in packages for path in prefix.glob(f"bin/.{name}-*-link.sh")]
    return prefix / "bin"
