from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuda_farm.worker.scheduling.packer import Need, Packer

needs = st.builds(
    Need,
    cores=st.sampled_from([0.5, 1, 2, 20]),
    ram_bytes=st.integers(1, 40),
    gpus=st.integers(0, 2),
    gpu_mib=st.none() | st.integers(1, 60),
)
hosts = st.builds(
    Packer,
    cores=st.integers(1, 16),
    ram_bytes=st.integers(1, 200),
    mib_by_card=st.dictionaries(st.sampled_from("abcd"), st.integers(1, 100)),
)


@pytest.mark.parametrize(
    ("cards", "cores", "ram_gib", "count"),
    [
        ([12288], 16, 64, 2),
        ([49140], 16, 64, 10),
        ([46068], 16, 64, 9),  # what an L40S really has
        ([12288, 49140], 16, 64, 12),
        ([49140], 4, 64, 4),
        ([49140], 16, 7, 3),
        ([4000], 16, 64, 0),
    ],
)
def test_trials_of_four_and_a_half_gib(cards, cores, ram_gib, count):
    packer = Packer(cores=cores, ram_bytes=ram_gib, mib_by_card=dict(enumerate(cards)))
    assert packer.capacity(Need(cores=1, ram_bytes=2, gpus=1, gpu_mib=4608), at_most=99) == count


def test_every_card_computes_before_any_is_shared():
    packer = Packer(cores=2, ram_bytes=9, mib_by_card={"small": 12288, "big": 49140})
    while lease := packer.find_room(Need(cores=1, ram_bytes=1, gpus=1, gpu_mib=4608)):
        packer.take(lease)
    assert [list(lease.mib_by_card) for lease in packer.leases.values()] == [["big"], ["small"]]


@given(hosts, st.lists(needs | st.integers(0, 9), max_size=40))
def test_nothing_is_overbooked_and_no_room_is_overlooked(packer, events):
    for event in events:
        running = list(packer.leases.values())
        if isinstance(event, int):
            if running:
                packer.release(running[event % len(running)])
            continue
        used = sum((Counter(lease.mib_by_card) for lease in running), Counter())
        roomy = [
            card
            for card, mib in packer.mib_by_card.items()
            if (used[card] + event.gpu_mib <= mib if event.gpu_mib else not used[card])
        ]
        together = [event, *(lease.need for lease in running)]
        can_share = sum(need.cores for need in together) <= packer.cores and (
            sum(need.ram_bytes for need in together) <= packer.ram_bytes
        )
        lease = packer.find_room(event)
        assert bool(lease) == (len(roomy) >= event.gpus and (can_share or not running))
        if lease:
            assert len(lease.mib_by_card) == event.gpus
            assert set(lease.mib_by_card) <= set(roomy)
            assert lease.slot not in packer.leases
            packer.take(lease)


@given(hosts, needs)
def test_more_room_always_fits_and_comes_to_an_end(packer, need):
    rooms = []
    while lease := need and packer.find_room(need):
        rooms.append(min(lease.mib_by_card.values(), default=lease.need.cores))
        need = packer.with_more_gpu_memory(lease)
        assert need is None or packer.find_room(need)
        assert len(rooms) < 9
    assert rooms == sorted(set(rooms))
