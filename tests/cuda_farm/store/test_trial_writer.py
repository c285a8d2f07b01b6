"""Commits and restores, in a folder."""

import os

import pytest

from cuda_farm.core.hashes import hash_of
from cuda_farm.store.objects import Damaged
from cuda_farm.store.run import Run
from cuda_farm.store.snapshot import delivered_paths
from cuda_farm.store.store import FolderStore
from cuda_farm.store.trial_writer import Superseded, TrialWriter


class Counting(FolderStore):
    sent = 0

    def upload(self, key, path, *advance):
        Counting.sent += path.stat().st_size
        super().upload(key, path, *advance)


class Attempt:
    def __init__(self, folder, id="run", continues=None, home=None):
        self.folder, home = folder, home or Counting(folder / "home")
        earlier = continues and Run.open(home, continues)
        self.run = Run.create(home, {"run": id, "command": ""}, continues=earlier)
        self.writer = TrialWriter(self.run, "main")
        self.snapshots = self.writer.take_over()

    def commit(self, contents, saved=()):
        files, paths = {}, {}
        for name, content in contents.items():
            (path := self.folder / os.urandom(8).hex()).write_bytes(content)
            files[name] = {"hash": hash_of(path), "size": len(content), "mtime_ns": 1}
            paths[files[name]["hash"]] = path
        self.writer.commit({"files": files, "saved": list(saved), "save": {}}, paths)
        self.writer.delete(self.writer.unused_objects(apart_from={}))

    def restored(self):
        into, files = self.folder / os.urandom(8).hex(), self.snapshots[0]["files"]
        self.writer.fetch(files, into.joinpath)
        return {name: (into / name).read_bytes() for name in files}

    def objects(self):
        return self.run.objects("main").store.all_keys()


def test_a_growing_log_is_not_sent_whole_each_time(tmp_path):
    attempt, log, Counting.sent = Attempt(tmp_path), b"", 0
    for _ in range(64):
        log += os.urandom(2**15)
        attempt.commit({"output.log": log})
    assert Counting.sent < 5 * len(log)  # and 32 times as much, were it sent whole
    assert len(attempt.objects()) <= 6
    attempt.commit({"output.log": (log := log + b"end")})
    assert Attempt(tmp_path).restored() == {"output.log": log}
    (attempt := Attempt(tmp_path)).commit({"output.log": (log := b"rewritten" + log)})
    assert (Attempt(tmp_path).restored(), len(attempt.objects())) == ({"output.log": log}, 1)


def test_many_small_files_share_an_object_until_none_is_needed(tmp_path):
    attempt, files = Attempt(tmp_path), {f"output/{n}": b"%d" % n for n in range(500)}
    attempt.commit(files | {"output/empty": b""})
    assert len(attempt.objects()) == 1
    attempt.commit(files := {"output/7": b"7", "output/new": b"new", "output/empty": b""})
    assert (Attempt(tmp_path).restored(), len(attempt.objects())) == (files, 2)
    (attempt := Attempt(tmp_path)).commit({"output/new": b"new"})
    assert len(attempt.objects()) == 1


def test_a_damaged_pack_is_noticed_and_sent_again(tmp_path):
    files = {f"output/{n}": b"%d" % n for n in range(50)}
    (attempt := Attempt(tmp_path)).commit(files)
    attempt.run.objects("main").store.write(attempt.objects()[0], b"rotten")
    with pytest.raises(Damaged, match="corrupt"):
        (attempt := Attempt(tmp_path)).restored()
    attempt.commit(files | {"output/more": b"more"})
    assert Attempt(tmp_path).restored() == files | {"output/more": b"more"}


@pytest.mark.parametrize("has_committed", [True, False])
def test_the_later_attempt_wins_whichever_commits_first(tmp_path, has_committed):
    stale = Attempt(tmp_path)
    if has_committed:
        stale.commit({"a": b"first"})
    retry = Attempt(tmp_path)
    if not has_committed:
        stale.commit({"a": b"first"})
        retry.commit({"a": b"second"})
    with pytest.raises(Superseded):
        stale.commit({"a": b"late"})
    retry.commit({"a": b"third"})
    assert Attempt(tmp_path).restored() == {"a": b"third"}


def test_a_resumed_run_outlives_the_one_before(tmp_path):
    files = {f"output/{n}": b"%d" % n for n in range(50)} | {"checkpoint/model": b"1"}
    Attempt(tmp_path, "first").commit(files, saved=["checkpoint/model"])
    second = Attempt(tmp_path, "second", continues="first")
    second.commit(files := files | {"checkpoint/model": b"2"}, saved=["checkpoint/model"])
    assert len(Attempt(tmp_path, "third", continues="second").snapshots) == 2
    for key in (first := FolderStore(tmp_path / "home/first")).all_keys():
        first.delete(key)
    assert Attempt(tmp_path, "third", continues="second").restored() == files


def test_a_name_that_leads_out_of_its_folder_is_refused(tmp_path):
    Attempt(tmp_path).commit({"output/../../escaped": b"x"})
    with pytest.raises(Damaged, match="leads out"):
        Attempt(tmp_path).restored()


def test_files_that_would_share_a_name_are_numbered():
    names = ["work/code/a", "output/a", "work/code/b/c", "output/b", "work/code/.d", "checkpoint/e"]
    assert delivered_paths(names, with_checkpoint=False) == {
        "output/a": "a",
        "output/b": "b",
        "work/code/.d": ".d",
        "work/code/a": "a (1)",
        "work/code/b/c": "b (1)/c",
    }
