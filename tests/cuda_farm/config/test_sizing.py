import math

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from pydantic import ValidationError

from cuda_farm.config import FleetConfig
from cuda_farm.config.hardware import CHIPS, CPU_INSTANCES


@pytest.mark.parametrize(
    ("settings", "chips", "vcpus", "ram_gib"),
    [
        ({}, ["a10g", "l4"], (4, 16), 32),
        ({"gpus_per_worker": 4}, ["a10g", "l4"], (48, 48), 128),
        ({"gpus_per_worker": 8}, ["a10g", "l4"], (192, 192), 256),
        ({"min_vcpus": 32}, ["a10g", "l4"], (32, 32), 32),
        ({"max_vcpus": 4}, ["a10g", "l4"], (4, 4), 16),
        ({"gpus": ["t4"], "min_ram_gib": 200}, ["t4"], (64, 64), 200),
        ({"gpu_memory_gib": 40}, ["l40s", "rtx-pro-server-6000"], (4, 16), 32),
        ({"gpu_memory_gib": 40, "gpus_per_worker": 2}, ["rtx-pro-server-6000"], (48, 48), 64),
        ({"gpu_memory_gib": 30, "driver": "r580"}, ["l40s", "rtx-pro-server-6000"], (4, 16), 32),
        ({"gpus": []}, [], (4, 16), 16),
    ],
)
def test_defaults_follow_from_the_chip_and_count(settings, chips, vcpus, ram_gib):
    size = FleetConfig(**settings).size
    assert [chip.name for chip in size.chips] == chips
    assert (size.min_vcpus, size.max_vcpus) == vcpus
    assert size.min_ram_mib == ram_gib * 1024


@given(
    st.fixed_dictionaries(
        {"gpus": st.lists(st.sampled_from(list(CHIPS)), max_size=3)},
        optional={
            "gpus_per_worker": st.sampled_from([1, 4, 8]),
            "min_vcpus": st.sampled_from([1, 6, 32]),
            "max_vcpus": st.sampled_from([2, 8, 50, 200]),
            "min_ram_gib": st.sampled_from([8, 48, 200]),
            "max_ram_gib": st.sampled_from([16, 100, 2000]),
        },
    )
)
def test_an_accepted_fleet_can_launch_each_of_its_chips(settings):
    try:
        size = FleetConfig(**settings).size
    except ValidationError:
        reject()
    for instances in [chip.instances for chip in size.chips] or [CPU_INSTANCES]:
        assert any(
            instance.gpus == size.gpus
            and size.min_vcpus <= instance.vcpus <= size.max_vcpus
            and size.min_ram_mib <= instance.ram_gib * 1024 <= (size.max_ram_mib or math.inf)
            for instance in instances
        )
