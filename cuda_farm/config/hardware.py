"""The regions and GPU chips that Deadline Cloud offers, and the EC2 sizes that carry them."""

from dataclasses import dataclass

MIB_PER_GIB = 1024
REGIONS = (
    "us-east-1",
    "us-east-2",
    "us-west-2",
    "eu-central-1",
    "eu-west-1",
    "eu-west-2",
    "ap-northeast-1",
    "ap-northeast-2",
    "ap-southeast-1",
    "ap-southeast-2",
)

# Regions where EC2 lacks some of the chips. A test holds this to cfn-lint's instance lists.
_LIMITED_CHIPS = {
    "eu-west-1": ("t4", "a10g"),
    "eu-west-2": ("t4", "a10g", "l4", "rtx-pro-4500", "rtx-pro-server-6000"),
    "ap-southeast-1": ("t4",),
    "ap-southeast-2": ("t4", "a10g", "l4", "rtx-pro-4500", "rtx-pro-server-6000"),
}


@dataclass(frozen=True, order=True)
class Instance:
    vcpus: int
    ram_gib: int
    gpus: int = 1


@dataclass(frozen=True, kw_only=True)
class Chip:
    name: str
    memory_gib: int  # nominal: a card shows about 6% less
    family: str
    instances: tuple[Instance, ...]
    compute_capability: str = ""
    latest_driver_only: bool = False
    # Instance types with a fraction of the chip, and so of its memory.
    fractional_types: tuple[str, ...] = ()


def _sizes(*, gpus: int, ram_gib_per_vcpu: int, vcpus: tuple[int, ...]) -> tuple[Instance, ...]:
    return tuple(Instance(count, count * ram_gib_per_vcpu, gpus) for count in vcpus)


def _g5_shaped(*, ram_gib_per_vcpu: int) -> tuple[Instance, ...]:
    return (
        *_sizes(gpus=1, ram_gib_per_vcpu=ram_gib_per_vcpu, vcpus=(4, 8, 16, 32, 64)),
        *_sizes(gpus=4, ram_gib_per_vcpu=ram_gib_per_vcpu, vcpus=(48, 96)),
        Instance(192, 192 * ram_gib_per_vcpu, gpus=8),
    )


# Sizes are those of EC2's DescribeInstanceTypes, less the ones with a fraction of a GPU.
CHIPS = {
    chip.name: chip
    for chip in (
        Chip(
            name="t4",
            memory_gib=16,
            family="g4dn",
            compute_capability="7.5",
            instances=(
                *_sizes(gpus=1, ram_gib_per_vcpu=4, vcpus=(4, 8, 16, 32, 64)),
                Instance(48, 192, gpus=4),
                Instance(96, 384, gpus=8),
            ),
        ),
        Chip(
            name="a10g",
            memory_gib=24,
            family="g5",
            compute_capability="8.6",
            instances=_g5_shaped(ram_gib_per_vcpu=4),
        ),
        Chip(
            name="l4",
            memory_gib=24,
            family="g6",
            compute_capability="8.9",
            instances=(
                *_g5_shaped(ram_gib_per_vcpu=4),
                *_sizes(gpus=1, ram_gib_per_vcpu=8, vcpus=(16, 32)),  # gr6
            ),
            fractional_types=(
                "g6f.large",
                "g6f.xlarge",
                "g6f.2xlarge",
                "g6f.4xlarge",
                "gr6f.4xlarge",
            ),
        ),
        Chip(
            name="rtx-pro-4500",
            memory_gib=32,
            family="g7",
            compute_capability="12.0",
            instances=(
                *_sizes(gpus=1, ram_gib_per_vcpu=4, vcpus=(8, 16, 32)),
                Instance(48, 192, gpus=2),
                Instance(96, 384, gpus=4),
                Instance(192, 768, gpus=8),
            ),
            latest_driver_only=True,
        ),
        Chip(
            name="l40s",
            memory_gib=48,
            family="g6e",
            compute_capability="8.9",
            instances=_g5_shaped(ram_gib_per_vcpu=8),
        ),
        Chip(
            name="rtx-pro-server-6000",
            memory_gib=96,
            family="g7e",
            compute_capability="12.0",
            instances=(
                *_sizes(gpus=1, ram_gib_per_vcpu=8, vcpus=(8, 16, 32)),
                Instance(48, 512, gpus=2),
                Instance(96, 1024, gpus=4),
                Instance(192, 2048, gpus=8),
            ),
        ),
    )
}

# The c, m and r families.
CPU_INSTANCES = tuple(
    instance
    for ratio in (2, 4, 8)
    for instance in _sizes(
        gpus=0, ram_gib_per_vcpu=ratio, vcpus=(2, 4, 8, 16, 32, 48, 64, 96, 128, 192)
    )
)


def chips_with_memory(gib: float) -> list[Chip]:
    return [chip for chip in CHIPS.values() if chip.memory_gib >= gib]


def chips_in(region: str) -> tuple[str, ...]:
    return _LIMITED_CHIPS.get(region, tuple(CHIPS))
