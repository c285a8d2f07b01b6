"""Save detection on a simulated clock, where saves can take minutes and looks can be missed."""

import itertools
import random

import pytest

from cuda_farm.core.files import Version
from cuda_farm.worker.checkpoints.pattern import SavePattern
from cuda_farm.worker.checkpoints.slots import slots_of


class Disk:
    """Lets the pattern look whenever time passes, and notes what it takes for whole."""

    def __init__(self, seed):
        self.chance, self.inodes = random.Random(seed), itertools.count(1)
        self.files, self.open, self.whole = {}, set(), {}
        self.now = self.look_at = 1000.0
        self.pattern = SavePattern({}, None, is_sure=True)
        self.step, self.is_saving = 0, False
        self.taken, self.torn = set(), []

    def sleep(self, seconds):
        end = self.now + seconds
        while self.look_at < end:
            self.now = self.look_at
            self.look_at += self.chance.uniform(0.07, 0.12)
            self.pattern.observe(self.files, self.open, self.now)
            awaited, held, settled, _ = self.pattern.judge(self.now)
            state = {name: v for name, v in self.files.items() if name not in held}
            if state != self.whole and not awaited and settled >= 1:
                self.pattern.accept()
                self.whole = state
                (self.torn.append if self.is_saving else self.taken.add)(self.step)
        self.now = end

    def write(self, name, seconds=0.01):
        inode = self.files[name].inode if name in self.files else next(self.inodes)
        self.open.add(name)
        for size in (0, 500, 1000):
            self.files[name] = Version(size, int(self.now * 1e9), inode)
            self.sleep(seconds / 3)
        self.open.remove(name)

    def write_all(self, names, gap, seconds=0.01):
        for number, name in enumerate(names):
            self.sleep(gap if number else 0)
            self.is_saving = True
            self.write(name, seconds)
        self.is_saving = False

    def rename(self, old, new):
        for name in [name for name in self.files if name.startswith(old)]:
            self.files[new + name.removeprefix(old)] = self.files.pop(name)

    def remove(self, start):
        self.files = {name: v for name, v in self.files.items() if not name.startswith(start)}


def in_place(disk, gap):
    disk.write_all(["model.pt", "optimizer.pt", "state.json"], gap)


def by_rename(disk, gap):
    disk.write("draft", gap)
    disk.rename("draft", "model.pt")


def each_by_rename(disk, gap):
    disk.write("draft", 0.1)
    disk.rename("draft", "model.pt")
    disk.is_saving = True
    disk.sleep(gap)
    disk.write("draft", 0.1)
    disk.rename("draft", "optimizer.pt")
    disk.is_saving = False


def transformers(disk, gap):
    names = ["config.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    names += ["optimizer.pt", "rng_state_0.pth", "rng_state_1.pth", "trainer_state.json"]
    disk.write_all([f"checkpoint-{disk.step}/{name}" for name in names], gap)
    disk.remove(f"checkpoint-{disk.step - 2}/")


def deepspeed(disk, gap):
    parts = [
        f"global_step{disk.step}/zero_pp_rank_{n}_mp_rank_00_optim_states.pt" for n in range(3)
    ]
    disk.write_all([*parts, "latest"], gap)


def lightning(disk, gap):
    folder, step = "lightning_logs/version_0/checkpoints", disk.step
    disk.write_all([f"{folder}/epoch={step}-step={step * 9}.ckpt", f"{folder}/last.ckpt"], gap)
    disk.remove(f"{folder}/epoch={step - 1}-")


def numbered_parts(disk, gap):
    disk.write_all([f"step_{disk.step}/{n}.bin" for n in range(4)], gap)


def numbered_files(disk, gap):
    disk.write_all([f"model_{disk.step}.pt", f"optimizer_{disk.step}.pt"], gap)


def hashed_folders(disk, gap):
    disk.write_all([f"save-{disk.chance.getrandbits(32):08x}/{name}" for name in "xy"], gap)


def removing_first(disk, gap):
    disk.is_saving = True
    disk.remove("checkpoint")
    disk.write_all([f"checkpoint-{disk.step}/{name}" for name in "ab"], gap)


def with_settings_once(disk, gap):
    if disk.step == 1:
        disk.write("settings.yaml")
    in_place(disk, gap)


def with_a_best_model(disk, gap):
    in_place(disk, gap)
    if disk.step % 3 == 1:
        disk.write("best.pt")


def beside_an_open_file(disk, gap):
    if disk.step == 1:
        disk.files["database"] = Version(10, int(disk.now * 1e9), 0)
        disk.open.add("database")
        disk.sleep(0.5)
    in_place(disk, gap)


STYLES = [
    *(in_place, by_rename, each_by_rename, transformers, deepspeed, lightning, numbered_parts),
    hashed_folders,
    *(numbered_files, removing_first, with_settings_once, with_a_best_model, beside_an_open_file),
]


def run(style, *, gaps, pause, seed):
    disk = Disk(seed)
    for disk.step, gap in enumerate(gaps, 1):
        style(disk, gap)
        disk.sleep(pause)
    return disk


@pytest.mark.parametrize("style", STYLES)
def test_however_long_a_save_pauses_it_is_taken_only_at_its_end(style):
    for seed, first_gap in itertools.product(range(3), (0, 0.2, 3)):
        disk = run(style, gaps=[first_gap, 20, 0, 2, 70, 0.3], pause=12, seed=seed)
        assert set(disk.torn) <= {1}, (seed, first_gap)
        assert disk.taken >= {1, 2, 3, 4, 5, 6}, (seed, first_gap)


@pytest.mark.parametrize("style", STYLES)
def test_a_program_that_saves_all_the_time_is_taken_only_between_saves(style):
    for seed, (gap, pause) in itertools.product(range(5), [(0.1, 0.4), (0.02, 0.2), (0.3, 0.8)]):
        disk = run(style, gaps=[gap] * 30, pause=pause, seed=seed)
        assert disk.torn == [], (seed, gap)
        assert len(disk.taken) >= 15, (seed, gap)


def test_a_file_written_once_does_not_hold_up_quick_saves_that_delete_older_ones():
    disk = Disk(seed=0)
    disk.write("config.json")
    disk.sleep(3)
    for disk.step in range(1, 21):
        transformers(disk, gap=0.01)
        disk.sleep(0.8)
    assert disk.torn == []
    assert len(disk.taken) >= 15


def test_ranks_may_finish_in_any_order():
    def ranks(disk, gap):
        disk.write_all(disk.chance.sample([f"rank_{n}.pt" for n in range(4)], 4), gap)

    for seed in range(10):
        disk = run(ranks, gaps=[0.05] * 10, pause=3, seed=seed)
        assert (disk.torn, disk.taken) == ([], set(range(1, 11)))


def test_numbered_files_that_are_rewritten_are_parts_of_one_save():
    def ensemble(disk, gap):
        disk.write_all([f"net{n}.pt" for n in range(3)], gap)

    disk = run(ensemble, gaps=[0.2, 5, 5], pause=12, seed=0)
    assert set(disk.torn) <= {1}
    assert disk.taken == {1, 2, 3}


def test_a_file_that_is_no_longer_saved_holds_up_one_save():
    def fewer(disk, gap):
        disk.write_all(["model.pt", "extra.pt"][: 2 if disk.step == 1 else 1], gap)

    assert run(fewer, gaps=[0.1] * 4, pause=12, seed=0).taken == {1, 3, 4}


def test_slots():
    names = ["ckpt-5/model-5.pt", "ckpt-5/0.bin", "ckpt-5/1.bin", "run1/e=3.pt", "shard_2_v7.pt"]
    assert list(slots_of(names).values()) == [
        *("ckpt-#/model-#.pt", "ckpt-#/0.bin", "ckpt-#/1.bin", "run#/e=#.pt", "shard_2_v#.pt")
    ]


def test_a_rank_that_started_earlier_is_not_taken_for_a_file_that_stays_open():
    def ranks(disk, gap):
        disk.is_saving = True
        disk.files["a.pt"] = Version(1000, int(disk.now * 1e9), 0)
        disk.open.add("a.pt")
        disk.sleep(gap)
        disk.write("b.pt")
        disk.sleep(gap)
        disk.files["a.pt"] = Version(1000, int(disk.now * 1e9), 0)
        disk.open.remove("a.pt")
        disk.is_saving = False

    disk = run(ranks, gaps=[0.2, 15, 15], pause=12, seed=0)
    assert (disk.torn, disk.taken) == ([], {1, 2, 3})


def test_a_file_that_grows_with_each_quick_save_is_taken():
    def history(disk, gap):
        disk.files["history.json"] = Version(100 * disk.step, int(disk.now * 1e9), 1)

    assert len(run(history, gaps=[0] * 40, pause=0.3, seed=0).taken) >= 15


def test_a_save_of_many_files():
    def chunks(disk, gap):
        stamp = int(disk.now * 1e9)
        names = (f"step_{disk.step}/{n}.bin" for n in range(5000))
        disk.files = {name: Version(9, stamp, next(disk.inodes)) for name in names}

    assert run(chunks, gaps=[0] * 3, pause=1.3, seed=0).taken == {1, 2, 3}


def test_a_new_file_with_a_deleted_ones_inode_is_no_rename():
    """As Lightning saves: a numbered file, the removal of the one before, and then last.ckpt."""
    disk = Disk(seed=0)
    for step in range(8):
        disk.step = step
        freed = disk.files.pop(f"epoch={disk.step - 1}.ckpt", Version(0, 0, 99)).inode
        written = int(disk.now * 1e9)
        disk.files[f"epoch={disk.step}.ckpt"] = Version(1000, written, next(disk.inodes))
        disk.files["last.ckpt"] = Version(1000, written + 3_000_000, freed)
        disk.sleep(0.9)
    assert disk.taken >= set(range(1, 8))


@pytest.mark.parametrize("size", [20, 1000])
@pytest.mark.parametrize("stall", [2, 60])
def test_a_write_that_stalls_and_is_closed_short_is_not_taken_at_once(size, stall):
    disk = Disk(seed=0)
    for disk.step in (1, 2):
        disk.files["state"] = Version(size, int(disk.now * 1e9), 1)
        disk.sleep(3)
    disk.step, disk.open = 3, {"state"}
    disk.files["state"] = Version(size // 2, int(disk.now * 1e9), 1)
    disk.sleep(stall)
    disk.open = set()
    disk.sleep(7)
    assert disk.taken == {1, 2}
    disk.sleep(2)
    assert disk.taken == {1, 2, 3}
