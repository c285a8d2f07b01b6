"""One entry under `fleets` in farm.yaml."""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from cuda_farm.config.hardware import CHIPS, MIB_PER_GIB, Chip, chips_with_memory
from cuda_farm.config.host_script import MAX_CHARACTERS, deployed_script
from cuda_farm.config.sizing import (
    Bounds,
    WorkerSize,
    fitting_instances,
    size_cpu_workers,
    size_gpu_workers,
)
from cuda_farm.config.values import (
    Amount,
    Count,
    Label,
    Listed,
    Section,
    SettingError,
    Unique,
    one_of,
    require_literal,
    tidied,
)
from cuda_farm.core.shell import user_path

QUEUES = ("cuda", "build")
MARKETS = ("on-demand", "spot", "wait-and-save")
ON_PREMISES = "on-premises"
# The keys that mean something for machines that the service doesn't start.
OWN_KEYS = (
    *("name", "market", "gpus", "gpu_memory_gib", "gpus_per_worker"),
    *("max_workers", "min_vcpus", "min_ram_gib", "usd_per_hour"),
)
OWN_MIN_RAM_GIB = 2
DRIVERS = ("latest", "grid:r595", "grid:r580")
DEFAULT_CHIPS = ("a10g", "l4")
MAX_WORKERS = 10_000
# What a gp3 volume has by default, and the IOPS that it needs for each MiB/s.
BASE_IOPS, BASE_THROUGHPUT_MIB, IOPS_PER_MIB = 3000, 125, 4


def _most_iops(volume_gib: int) -> int:
    return max(BASE_IOPS, 500 * volume_gib)


def _script_text(value: str, info: ValidationInfo) -> str:
    """Several lines are the script itself; one line is its path, from the folder of farm.yaml."""
    if "\n" not in value:
        path = Path((info.context or {}).get("folder", ".")) / user_path(value)
        try:
            with path.open(encoding="utf-8-sig") as file:
                value = file.read(MAX_CHARACTERS + 1)
        except OSError as error:
            raise ValueError(
                f"can't read {path} ({error.strerror}). Give the script's path, or write "
                "`host_script: |` with the script indented below it."
            ) from None
        except UnicodeDecodeError:
            raise ValueError(f"{path} isn't UTF-8 text. Save it as UTF-8.") from None
    if len(value) > MAX_CHARACTERS or (value and not deployed_script(value, overcommit=False)):
        raise ValueError(
            f"longer than the service's {MAX_CHARACTERS:,} characters. Shorten it, or "
            "have it download the rest."
        )
    return require_literal(value)


def _price(text: str) -> float:
    if not re.fullmatch(r"\$?-?(\d+\.?\d*|\.\d+)", text):
        raise ValueError("not a price. Write dollars with a point and no unit, such as 1.10.")
    return float(text.removeprefix("$"))


ChipName = Annotated[str, one_of(CHIPS, what="a chip of Deadline Cloud", ignoring="nvidia|tesla")]
# Split at commas only, since people write `RTX PRO 4500`.
ChipNames = Annotated[
    tuple[ChipName, ...],
    tidied(lambda text: [] if text.lower() == "none" else text.split(",")),
    Unique,
]
QueueNames = Annotated[tuple[Annotated[str, one_of(QUEUES, what="a queue")], ...], Listed, Unique]
Workers = Annotated[Count, Field(ge=0, le=MAX_WORKERS)]
Vcpus = Annotated[Count, Field(ge=1, le=10_000)]
RamGib = Annotated[Amount, Field(ge=0.5, le=100_000)]
VolumeGib = Annotated[Count, Field(ge=1, le=65_536)]


class FleetConfig(Section):
    """A group of like workers. docs/reference/farm-yaml.md describes each key."""

    name: Label | None = None
    gpus: ChipNames | None = None
    gpu_memory_gib: Annotated[Amount, Field(gt=0)] | None = None
    gpus_per_worker: Annotated[Count, Field(ge=0)] | None = None
    driver: Annotated[str, one_of(DRIVERS, what="a driver", ignoring="grid|r")] = "latest"
    market: Annotated[str, one_of((*MARKETS, ON_PREMISES), what="a market")] = "on-demand"
    min_workers: Workers = 0
    max_workers: Workers = 1
    standby_workers: Workers = 0
    idle_minutes: Annotated[Amount, Field(ge=0, le=1440)] | None = None
    min_vcpus: Vcpus | None = None
    max_vcpus: Vcpus | None = None
    min_ram_gib: RamGib | None = None
    max_ram_gib: RamGib | None = None
    disk_gib: VolumeGib = 300
    disk_iops: Annotated[Count, Field(ge=3000, le=16_000)] = BASE_IOPS
    disk_throughput_mib: Annotated[Count, Field(ge=125, le=1000)] = BASE_THROUGHPUT_MIB
    cache_volume_gib: VolumeGib | None = None
    cache_volume_idle_hours: Annotated[Count, Field(ge=1, le=8760)] = 168
    host_script: Annotated[str, AfterValidator(_script_text)] | None = None
    host_script_timeout_seconds: Annotated[Count, Field(ge=300, le=3600)] = 300
    overcommit_memory: bool = True
    queues: QueueNames = QUEUES
    usd_per_hour: Annotated[float, tidied(_price), Field(gt=0, le=10_000)] | None = None

    @cached_property
    def size(self) -> WorkerSize:
        """The chips, vCPUs and RAM of a worker, with the defaults filled in."""
        if self.is_own:
            return WorkerSize(
                chips=(),
                gpus=(self.gpus_per_worker or 1) * self.has_gpus,
                min_vcpus=self.min_vcpus or 1,
                max_vcpus=self.min_vcpus or 1,
                min_ram_mib=round((self.min_ram_gib or OWN_MIN_RAM_GIB) * MIB_PER_GIB),
                max_ram_mib=None,
            )
        bounds = Bounds(
            min_vcpus=self.min_vcpus,
            max_vcpus=self.max_vcpus,
            min_ram_gib=self.min_ram_gib,
            max_ram_gib=self.max_ram_gib,
        )
        if not self.has_gpus:
            return size_cpu_workers(bounds)
        gpus = self.gpus_per_worker or 1
        return size_gpu_workers(self._chips(gpus, bounds), gpus=gpus, bounds=bounds)

    @property
    def deployed_host_script(self) -> str | None:
        if self.is_own:
            return None
        return deployed_script(self.host_script, overcommit=self.overcommit_memory)

    @property
    def cache_volume_speed(self) -> tuple[int, int]:
        """IOPS and MiB/s: the disk's, whose work it takes over, as far as its size allows."""
        iops = min(self.disk_iops, _most_iops(self.cache_volume_gib or 0))
        return iops, min(self.disk_throughput_mib, iops // IOPS_PER_MIB)

    @property
    def has_gpus(self) -> bool:
        return self.gpus != ()

    @property
    def is_own(self) -> bool:
        return self.market == ON_PREMISES

    def _chips(self, gpus: int, bounds: Bounds) -> list[Chip]:
        if self.gpu_memory_gib is None:
            return [CHIPS[name] for name in self.gpus or DEFAULT_CHIPS]
        large_enough = chips_with_memory(self.gpu_memory_gib)
        if not large_enough:
            largest = max(chip.memory_gib for chip in CHIPS.values())
            raise SettingError(
                "gpu_memory_gib",
                problem=f"the largest chip has {largest} GiB. This is the memory of one GPU; for "
                "several, set `gpus_per_worker`.",
            )
        # The user named no chip, so one that doesn't suit the other settings just drops out.
        driven = [chip for chip in large_enough if self._driver_suits(chip)]
        return [c for c in driven if fitting_instances(c, gpus=gpus, bounds=bounds)] or driven

    def _driver_suits(self, chip: Chip) -> bool:
        return self.driver == "latest" or not chip.latest_driver_only

    @model_validator(mode="before")
    @classmethod
    def _refuse_unclear_gpus(cls, data: Any) -> Any:
        """A blank may be meant as no GPU, and taking it as omitted would start GPU workers."""
        if isinstance(data, dict) and data.get("gpus", ...) in (None, ""):
            raise SettingError("gpus", problem="blank. Name the chips, or write [] for no GPU.")
        is_own = isinstance(data, dict) and "prem" in str(data.get("market")).lower()
        if is_own and data.get("gpus") and str(data["gpus"]).lower() != "none":
            raise SettingError(
                "gpus",
                problem="names AWS's chips. For your own cards, set `gpu_memory_gib` instead.",
            )
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_own:
            self._check_own()
        self._check_ranges()
        self._check_companions()
        if self.has_gpus:
            self._check_gpus()
        for chip in self.size.chips:
            if not self._driver_suits(chip):
                raise SettingError(
                    "driver", problem=f"{chip.name} takes only `latest`. Remove this key."
                )
        return self

    def _check_own(self) -> None:
        for key in sorted(self.model_fields_set - set(OWN_KEYS)):
            raise SettingError(
                key,
                problem=f"has no effect on your own machines, which take {', '.join(OWN_KEYS)}.",
            )
        if self.has_gpus and not self.gpu_memory_gib:
            raise SettingError(
                "market",
                problem="say what these machines have: `gpu_memory_gib` for the memory of one "
                "card, or `gpus: []` for none.",
            )

    def _check_ranges(self) -> None:
        for low_key, high_key in (
            ("min_workers", "max_workers"),
            ("standby_workers", "max_workers"),
            ("min_vcpus", "max_vcpus"),
            ("min_ram_gib", "max_ram_gib"),
        ):
            low, high = getattr(self, low_key), getattr(self, high_key)
            if low is not None and high is not None and low > high:
                raise SettingError(
                    low_key,
                    problem=f"above {high_key}, which is {high:g}. Lower it, or raise {high_key}.",
                )
        if (needed := self.disk_throughput_mib * IOPS_PER_MIB) > self.disk_iops:
            raise SettingError(
                "disk_throughput_mib",
                problem=f"needs disk_iops of at least {needed}. Raise that.",
            )
        if self.disk_iops > _most_iops(self.disk_gib):
            raise SettingError(
                "disk_iops", problem="above 500 for each GiB of disk. Lower it, or raise disk_gib."
            )

    def _check_companions(self) -> None:
        """Refuses a key that would silently do nothing."""
        needs: dict[str, tuple[Any, str]] = {
            "cache_volume_idle_hours": (self.cache_volume_gib, "cache_volume_gib"),
            "host_script_timeout_seconds": (self.host_script, "host_script"),
            "driver": (self.has_gpus, "a chip under `gpus`"),
            "gpus_per_worker": (self.has_gpus or not self.gpus_per_worker, "a chip under `gpus`"),
        }
        for key, (present, companion) in needs.items():
            if key in self.model_fields_set and not present:
                raise SettingError(
                    key, problem=f"has no effect without {companion}. Add that, or remove this."
                )
        if self.gpus is not None and self.gpu_memory_gib is not None:
            raise SettingError(
                "gpu_memory_gib", problem="`gpus` already chooses the chips. Keep one of the two."
            )
        if not self.queues:
            raise SettingError(
                "queues", problem="this fleet would serve no queue. Use cuda, build or both."
            )

    def _check_gpus(self) -> None:
        if self.gpus_per_worker == 0:
            raise SettingError("gpus_per_worker", problem="for a CPU fleet, write `gpus: []`.")
        if self.market == "wait-and-save":
            raise SettingError(
                "market",
                problem="this market has no GPUs. Use spot or on-demand, or make this a CPU fleet "
                "with `gpus: []`.",
            )
