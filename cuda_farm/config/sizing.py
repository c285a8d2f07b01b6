"""Works out the vCPU and RAM range of a fleet from its chips and what the user asked for."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from cuda_farm.config.hardware import CHIPS, CPU_INSTANCES, MIB_PER_GIB, Chip, Instance
from cuda_farm.config.values import SettingError

# With one A10G or L4, these give the range of AWS's sample: 4 to 16 vCPUs and 32 GiB.
USUAL_MIN_VCPUS = 4
USUAL_MAX_VCPUS = 16
USUAL_RAM_GIB_PER_GPU = 32
USUAL_RAM_GIB_WITHOUT_GPU = 16


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """What the user asked of a worker, under the keys of farm.yaml."""

    min_vcpus: int | None
    max_vcpus: int | None
    min_ram_gib: float | None
    max_ram_gib: float | None

    def allow(self, instance: Instance) -> bool:
        return (self.min_vcpus or 0) <= instance.vcpus <= (self.max_vcpus or math.inf) and (
            self.min_ram_gib or 0
        ) <= instance.ram_gib <= (self.max_ram_gib or math.inf)

    def given(self) -> dict[str, float]:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class WorkerSize:
    chips: tuple[Chip, ...]
    gpus: int
    min_vcpus: int
    max_vcpus: int
    min_ram_mib: int
    max_ram_mib: int | None

    @property
    def gpu_memory_gib(self) -> int:
        """What a job can count on: that of the smallest chip."""
        return min((chip.memory_gib for chip in self.chips), default=0)


def fitting_instances(chip: Chip, *, gpus: int, bounds: Bounds) -> list[Instance]:
    return [size for size in chip.instances if size.gpus == gpus and bounds.allow(size)]


def size_gpu_workers(chips: Sequence[Chip], *, gpus: int, bounds: Bounds) -> WorkerSize:
    options = [fitting_instances(chip, gpus=gpus, bounds=bounds) for chip in chips]
    for chip, instances in zip(chips, options, strict=True):
        if not instances:
            raise _no_instance(chip, gpus=gpus, bounds=bounds)
    return _size(chips, options, bounds=bounds, usual_ram_gib=USUAL_RAM_GIB_PER_GPU * gpus)


def size_cpu_workers(bounds: Bounds) -> WorkerSize:
    instances = [size for size in CPU_INSTANCES if bounds.allow(size)]
    if not instances:
        vcpus = sorted({size.vcpus for size in CPU_INSTANCES})
        raise SettingError(
            next(iter(bounds.given())),
            problem=f"no CPU instance fits {_describe(bounds)}. They have {_either(vcpus)} vCPUs, "
            "with 2, 4 or 8 GiB of RAM for each. Widen the range.",
        )
    return _size([], [instances], bounds=bounds, usual_ram_gib=USUAL_RAM_GIB_WITHOUT_GPU)


def _size(
    chips: Sequence[Chip], options: list[list[Instance]], *, bounds: Bounds, usual_ram_gib: int
) -> WorkerSize:
    """Fills in the omitted bounds so that each chip keeps at least one instance."""

    def usual_pick(instances: list[Instance]) -> Instance:
        roomy = [s for s in instances if s.vcpus >= USUAL_MIN_VCPUS and s.ram_gib >= usual_ram_gib]
        return min(roomy) if roomy else max(instances)

    picks = [usual_pick(instances) for instances in options]
    fewest_vcpus = max(USUAL_MIN_VCPUS, min(min(instances).vcpus for instances in options))
    min_ram_gib = bounds.min_ram_gib or min(usual_ram_gib, *(pick.ram_gib for pick in picks))
    return WorkerSize(
        chips=tuple(chips),
        gpus=picks[0].gpus,
        min_vcpus=bounds.min_vcpus or min(fewest_vcpus, *(pick.vcpus for pick in picks)),
        max_vcpus=bounds.max_vcpus or max(USUAL_MAX_VCPUS, *(pick.vcpus for pick in picks)),
        min_ram_mib=round(min_ram_gib * MIB_PER_GIB),
        max_ram_mib=round(bounds.max_ram_gib * MIB_PER_GIB) if bounds.max_ram_gib else None,
    )


def _no_instance(chip: Chip, *, gpus: int, bounds: Bounds) -> SettingError:
    sizes = sorted(size for size in chip.instances if size.gpus == gpus)
    if not sizes:
        counts = sorted({size.gpus for size in chip.instances})
        others = [c.name for c in CHIPS.values() if any(s.gpus == gpus for s in c.instances)]
        alternative = f", or set `gpus` to {_either(others)}" if others else ""
        return SettingError(
            "gpus_per_worker",
            problem=f"no {chip.name} instance has {gpus} GPUs. Use {_either(counts)}{alternative}.",
        )
    offered = ", ".join(f"{size.vcpus} with {size.ram_gib} GiB" for size in sizes)
    return SettingError(
        next(iter(bounds.given())),
        problem=f"no instance with {gpus} x {chip.name} fits {_describe(bounds)}. Its vCPU counts "
        f"are {offered}. Widen the range, or choose another chip.",
    )


def _describe(bounds: Bounds) -> str:
    return " and ".join(f"{key} {value:g}" for key, value in bounds.given().items())


def _either(items: Sequence[object]) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} or {last}" if most else last
