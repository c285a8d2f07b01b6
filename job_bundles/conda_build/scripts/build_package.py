"""The tool of the conda_build bundle. `main` gets the bundle's parameters."""

import os
from collections.abc import Mapping
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import CHANNEL_PREFIX
from farm_build.builder import Builder
from farm_build.channels import Channel, FolderChannel, Taken
from farm_build.failures import failing_once

# Each lost race means that another build of this package has finished.
MOST_BUILDS = 10


def open_channel(typed: str, variables: Mapping[str, str]) -> Channel:
    is_on_farm = "DEADLINE_WORKER_ID" in variables
    if not typed and "DEADLINE_JA_S3_BUCKET" in variables:
        typed = f"s3://{variables['DEADLINE_JA_S3_BUCKET']}/{CHANNEL_PREFIX}"
    if typed.lower().startswith("s3://"):
        from farm_build.s3_channel import S3Channel  # which spares a local build boto3's import

        return S3Channel(f"s3://{typed[5:].rstrip('/')}")
    if is_on_farm or not Path(typed).is_absolute():
        fix = "leave it empty for the farm's" if is_on_farm else "a folder's absolute path"
        raise FarmError(f"Channel = {typed}: give s3://BUCKET/FOLDER, or {fix}.")
    return FolderChannel(Path(typed))


@failing_once()
def main(parameters: dict[str, str]) -> None:
    channel = open_channel(parameters["Channel"], os.environ)
    builder = Builder(
        Path(parameters["RecipeDir"]),
        parameters["RecipeFile"],
        architectures=parameters["CudaArchitectures"],
        scratch=Path(parameters["Session"]),
    )
    channel.prepare()
    for _ in range(MOST_BUILDS):
        packages = builder.build(channel, parameters["DependencyChannels"].split())
        try:
            channel.publish(packages)
        except Taken as taken:
            say(f"Another build published {taken} meanwhile. Building with the next number.")
        else:
            for package in packages:
                say(f"Published {package.parent.name}/{package.name} to {channel}")
            return
    raise FarmError("Other builds took each build number first. Try again when they have ended.")
