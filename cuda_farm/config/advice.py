"""Warnings about settings that are legal but costly, or likely to disappoint."""

from collections.abc import Iterator
from datetime import UTC, datetime

from cuda_farm.config.farm import FarmConfig
from cuda_farm.config.fleet import FleetConfig
from cuda_farm.config.hardware import chips_in
from cuda_farm.config.host_script import ALLOW_OVERCOMMIT
from cuda_farm.core.console import duration

MANY_GPUS = 8
LONG_IDLE_MINUTES = 30
LARGE_VOLUME_GIB = 1000
DEFAULT_FLEET_QUOTA = 5


def config_warnings(
    config: FarmConfig, *, region: str | None = None, now: datetime | None = None
) -> list[str]:
    """Each warning starts with the key that it is about."""
    found = [
        f"fleets.{name}.{warning}"
        for name, fleet in config.fleets.items()
        for warning in _fleet_warnings(fleet, region or config.region)
    ]
    return [*found, *_farm_warnings(config, now or datetime.now(UTC))]


def _fleet_warnings(fleet: FleetConfig, region: str | None) -> Iterator[str]:
    for key in ("min_workers", "standby_workers"):
        if count := getattr(fleet, key):
            yield (
                f"{key} = {count}: these workers are billed around the clock, and a budget "
                "doesn't count idle time."
            )
    if (fleet.idle_minutes or 0) > LONG_IDLE_MINUTES:
        yield f"idle_minutes = {fleet.idle_minutes:g}: a worker is billed all the while it idles."
    if fleet.disk_gib > LARGE_VOLUME_GIB:
        yield f"disk_gib = {fleet.disk_gib}: each worker's disk is billed by size, used or not."
    if fleet.cache_volume_gib:
        _, speed = fleet.cache_volume_speed
        yield (
            f"cache_volume_gib = {fleet.cache_volume_gib}: each volume is billed until it has gone "
            f"unused for {fleet.cache_volume_idle_hours} hours, even with no worker running. At "
            f"{speed} MiB/s, it takes {duration(10 * 1024 / speed)} to read 10 GiB; "
            "disk_throughput_mib sets that."
        )
    script = fleet.deployed_host_script
    if script and fleet.overcommit_memory and ALLOW_OVERCOMMIT not in script:
        yield (
            "host_script: it leaves no room for the line that lets workers overcommit memory, so "
            "forked processes may fail with RAM to spare. Shorten it."
        )
    if fleet.max_workers == 0:
        yield "max_workers = 0: this fleet will start no worker."
    chips = [chip.name for chip in fleet.size.chips]
    if region and chips and not set(chips) & set(chips_in(region)):
        yield (
            f"gpus = [{', '.join(chips)}]: EC2 lists none of these in {region}, so no worker may "
            f"ever start. It has {', '.join(chips_in(region))}."
        )


def _farm_warnings(config: FarmConfig, now: datetime) -> Iterator[str]:
    gpus = sum(fleet.max_workers * fleet.size.gpus for fleet in config.cloud_fleets.values())
    if gpus >= MANY_GPUS and not config.budget:
        yield f"budget: none is set, and up to {gpus} GPUs can run at once."
    if not any(fleet.has_gpus and "cuda" in fleet.queues for fleet in config.fleets.values()):
        yield "fleets: no GPU fleet serves the cuda queue, so jobs that need a GPU won't run."
    if config.budget and not config.cloud_fleets:
        yield "budget: it covers only cloud fleets, and this farm has none."
    if len(config.fleets) > DEFAULT_FLEET_QUOTA:
        yield (
            f"fleets: {len(config.fleets)} is above the default quota of {DEFAULT_FLEET_QUOTA} a "
            "farm. Have it raised before you deploy."
        )
    if config.budget and config.budget.until < now:
        yield f"budget.until = {config.budget.until:%Y-%m-%d}: it has ended, so no job will run."
    if config.budget and config.budget.start > now:
        yield f"budget.from = {config.budget.start:%Y-%m-%d}: no job will run before then (UTC)."
