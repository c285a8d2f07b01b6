"""Saves that have much in common, in the emulator's S3."""

import errno
import io
import random
import uuid
from unittest.mock import Mock

import pytest
import torch

from cuda_farm.store import parts, patches
from cuda_farm.store.objects import Damaged
from cuda_farm.store.s3_store import S3Store
from tests.cuda_farm.store.test_trial_writer import Attempt

NAME = "checkpoint/last.pt"


@pytest.fixture
def start(cloud, tmp_path):
    """Makes an attempt, whose store is in a new bucket."""
    s3, bucket = cloud.client("s3"), f"b-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    home = S3Store.of_queue(bucket, "Root", s3)
    return lambda *ids: Attempt(tmp_path, *ids, home=home)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(patches, "MIN_BYTES", 1000)
    monkeypatch.setattr(patches, "MIN_CHUNK_BYTES", 64)


def stored_sizes(attempt):
    return {name: each.size for name, each in attempt.run.objects("main").store.listing().items()}


def bytes_sent(attempt, content):
    before = stored_sizes(attempt)
    attempt.commit({NAME: content}, saved=[NAME])
    return sum(size for name, size in stored_sizes(attempt).items() if name not in before)


def test_a_frozen_backbone_is_sent_once_and_outlives_its_run(start):
    backbone = {f"layer{n}": torch.randn(400, 500) for n in range(11)}

    def save(epoch):
        head = {"head": torch.randn(200, 500), "losses": [0.5] * 300 * epoch}
        torch.save(backbone | head, file := io.BytesIO())
        return file.getvalue()

    first, saves = start(), list(map(save, range(4)))
    shares = [bytes_sent(first, each) / len(each) for each in saves]
    assert shares[0] == 1
    assert max(shares[1:]) < 0.1
    assert len(first.objects()) == 3  # the base, and the patches of two snapshots

    (second := start("next", "run")).commit({NAME: saves[-1], "output/new": b"1"}, saved=[NAME])
    first.run.store.delete_all(first.run.store.all_keys())
    assert start("next").restored()[NAME] == saves[-1]
    assert len(second.objects()) == 3


@pytest.mark.usefixtures("small_chunks")
def test_any_edit_comes_back_as_it_was_saved(start):
    chance, attempt = random.Random(0), start()
    base, patched = chance.randbytes(5000), 0
    bytes_sent(attempt, base)
    for _ in range(25):
        content = bytearray(chance.randbytes(chance.choice([0, 0, 70])) + base)
        del content[: chance.choice([0, 0, 8 + 64, 500])]
        for at in chance.choices([0, len(content) - 1, *range(0, len(content), 400)], k=3):
            content[at] ^= chance.choice([0, chance.randrange(256)])
        patched += bytes_sent(attempt, bytes(content)) < 1000
        attempt.snapshots = [attempt.run.trial_state("main")["snapshots"][0]]
        assert attempt.restored() == {NAME: content}
    assert patched == 25


@pytest.mark.usefixtures("small_chunks")
def test_a_save_with_little_in_common_is_sent_whole_and_frees_the_old_one(start):
    chance, attempt = random.Random(0), start()
    saves = [chance.randbytes(4000) + b"same" * 200 for _ in range(3)]
    assert [bytes_sent(attempt, each) for each in saves] == [4800] * 3
    assert len(attempt.objects()) == 2
    assert bytes_sent(attempt, b"1" + saves[0]) == 4801  # since that one has been deleted


@pytest.mark.usefixtures("small_chunks")
def test_a_lost_base_is_noticed(start):
    attempt, base = start(), random.Random(0).randbytes(5000)
    bytes_sent(attempt, base)
    (name,) = attempt.objects()
    bytes_sent(attempt, b"new" + base)
    attempt.run.objects("main").store.delete(name)
    with pytest.raises(Damaged, match=r"last\.pt is missing"):
        start().restored()


@pytest.mark.usefixtures("small_chunks")
def test_a_disk_with_no_room_for_a_patch_costs_no_save(start, monkeypatch):
    attempt, base = start(), random.Random(0).randbytes(5000)
    bytes_sent(attempt, base)
    monkeypatch.setattr(parts, "_read", Mock(side_effect=OSError(errno.ENOSPC, "full")))
    assert bytes_sent(attempt, b"new" + base) == 5003
