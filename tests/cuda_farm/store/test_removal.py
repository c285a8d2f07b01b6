"""What `rm` spares, and that it can be cut short at any step. The runs are made by hand."""

import itertools
import os
import shutil

import boto3
import pytest
from botocore.stub import Stubber

import cuda_farm
from cuda_farm.core.hashes import hash_of
from cuda_farm.jobs.history.local_jobs import JobFolder, LocalRecord
from cuda_farm.store.draws import Draws
from cuda_farm.store.removal import Claim, plan_deletions
from cuda_farm.store.run import Run, home_in
from cuda_farm.store.s3_store import S3Store
from cuda_farm.store.store import FolderStore, address_of
from cuda_farm.store.trial_writer import TrialWriter
from tests.release.stored import RELEASES, unpack

DONE = {"status": "succeeded", "command": "", "reason": "", "metrics": {}}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.chdir(tmp_path)


def make_run(output, name, saves, *, continues=None, done=()):
    """`saves` has each trial's checkpoints, the oldest first."""
    folder = JobFolder.new()
    facts = {"bundle": "", "output_paths": [], "advice_on_success": "", "pid": 1, "started": 0}
    folder.write_record(LocalRecord(name=name, output=str(output), **facts))
    folder.runner_log.touch()
    run = Run.create(home_in(output), {"run": folder.id, "command": ""}, continues=continues)
    for key, contents in saves.items():
        writer = TrialWriter(run, key)
        writer.take_over()
        for content in contents:
            (path := output / ".cuda-farm/draft").write_text(content)
            entry = {"hash": hash_of(path), "size": len(content), "mtime_ns": 1}
            snapshot = {
                "files": {"checkpoint/m": entry},
                "saved": ["checkpoint/m"],
                "save": {"is_checkpoint": True},
            }
            result = DONE | {"run": run.id} if key in done else None
            writer.commit(snapshot, {entry["hash"]: path}, result=result)
            path.unlink()
    return Run.open(run.home, run.id)


def restorable(run, key, tmp_path):
    """The saves that a resume of that run could start from."""
    home = FolderStore(tmp_path / os.urandom(8).hex())
    later = Run.create(home, {"run": "x", "command": ""}, continues=Run.open(run.home, run.id))
    writer, found = TrialWriter(later, key), []
    for snapshot in writer.take_over():
        writer.fetch(snapshot["files"], lambda _: home.folder / "m")
        found.append((home.folder / "m").read_text())
    return found


def blobs_in(output):
    return sorted(path.read_text() for path in output.glob(".cuda-farm/*/blobs/*/*"))


def two_runs(output):
    saves = {"old": ["o1"], "one": ["a1"], "two": ["b1"], "end": ["e1"]}
    first = make_run(output, "first", saves, done=["old"])
    first.write("draws/old", "{}")
    first.write("live/old", "only for itself")
    saves = {"one": ["a2"], "two": ["b2", "b3"], "end": ["e2"]}
    return first, make_run(output, "second", saves, continues=first, done=["end"])


def test_only_what_a_later_run_reads_is_spared_and_goes_with_that_run(tmp_path):
    first, second = two_runs(output := tmp_path / "out")
    [removed] = cuda_farm.Local().remove("first", yes=True).runs
    assert (removed.id, removed.needed_by) == (first.id, [second.id])
    assert blobs_in(output) == ["a1", "a2", "b2", "b3", "e2", "o1"]
    saves = {key: restorable(second, key, tmp_path) for key in ("old", "one", "two", "end")}
    assert saves == {"old": ["o1"], "one": ["a2", "a1"], "two": ["b3", "b2"], "end": ["e2"]}
    assert Draws(Run.open(second.home, second.id)).listed() == {"old"}
    assert first.names("live") == []
    with pytest.raises(cuda_farm.FarmError, match=r"was removed .* can't be continued"):
        restorable(first, "two", tmp_path)

    size = first.size() + second.size()
    assert cuda_farm.Local().remove("second", yes=True).freed_bytes == size
    assert (first.home.folders(), cuda_farm.Local().jobs()) == (["removed"], [])


def test_a_removed_run_does_not_leave_its_folder_to_the_one_before(tmp_path):
    first, _ = two_runs(output := tmp_path / "out")
    cuda_farm.Local().remove("second", yes=True)
    assert Run.in_folder(output) is None
    assert restorable(first, "two", tmp_path) == ["b1"]


def test_the_copy_of_a_run_goes_with_its_last_user_and_can_be_made_again(tmp_path):
    first = make_run(tmp_path / "a", "first", {"main": ["1"]})
    make_run(tmp_path / "b", "second", {"main": ["2"]}, continues=first)
    cuda_farm.Local().remove("second", yes=True)
    assert (blobs_in(tmp_path / "a"), blobs_in(tmp_path / "b")) == (["1"], [])
    third = make_run(tmp_path / "b", "third", {}, continues=first)
    cuda_farm.Local().remove("first", yes=True)
    assert restorable(third, "main", tmp_path) == ["1"]


def test_a_run_stays_whole_for_a_job_that_waits_or_has_it_as_data(tmp_path):
    home = FolderStore(tmp_path)
    runs = {id: Run.create(home, {"run": id, "command": ""}) for id in ("job-a", "job-b", "job-c")}
    runs["job-c"].write_spec(
        {"bundle": "run_script", "settings": {"data_from": "job-b:trials/main"}}
    )
    chosen = [address_of(runs[id].store) for id in ("job-a", "job-b")]
    planned = plan_deletions([home], chosen, [Claim("job-new", home, "job-a")])
    assert [(each.sizes, each.needed_by) for each in planned] == [
        ({}, ["job-new"]),
        ({}, ["job-c"]),
    ]
    assert all(
        d.sizes for d in plan_deletions([home], [*chosen, address_of(runs["job-c"].store)], [])
    )


def test_a_run_that_is_continued_while_rm_asks_is_spared(tmp_path):
    first, later = make_run(output := tmp_path / "out", "first", {"main": ["1"]}), []

    def resume_meanwhile(question):
        later.append(make_run(output, "second", {}, continues=first))
        return True

    cuda_farm.Local().remove("first", yes=resume_meanwhile)
    assert restorable(later[0], "main", tmp_path) == ["1"]


@pytest.mark.long
@pytest.mark.parametrize("names", [["first"], ["second"], ["first", "second"]])
def test_it_can_fail_at_every_step_and_be_repeated(tmp_path, monkeypatch, names):
    def failing_at(step):
        steps = itertools.count()

        def wrapped(method):
            def call(*arguments):
                if next(steps) == step:
                    raise KeyboardInterrupt
                return method(*arguments)

            return call

        for kind, name in ((FolderStore, "write"), (FolderStore, "delete"), (JobFolder, "remove")):
            patch.setattr(kind, name, wrapped(getattr(kind, name)))

    def saves_of(run):
        return [restorable(run, key, tmp_path) for key in ("old", "one", "two")]

    outcomes, local = set(), cuda_farm.Local()
    for step in itertools.count():
        runs = dict(zip(("first", "second"), two_runs(output := tmp_path / str(step)), strict=True))
        before, ids = {n: saves_of(run) for n, run in runs.items()}, [runs[n].id for n in names]
        with monkeypatch.context() as patch:
            failing_at(step)
            try:
                is_done = bool(local.remove(*ids, yes=True))
            except KeyboardInterrupt:
                is_done = False
        for name, run in runs.items():
            if not run.tombstone():
                assert saves_of(run) == before[name]
            elif Run.open(run.home, run.id):
                assert name in names
                with pytest.raises(cuda_farm.FarmError, match="was removed"):
                    saves_of(run)
        local.remove(*ids, yes=True)
        outcomes.add((tuple(blobs_in(output)), tuple(job.name for job in local.jobs())))
        shutil.rmtree(tmp_path / "settings")
        if is_done:
            break
    assert step > 5
    assert len(outcomes) == 1


@pytest.mark.parametrize("release", RELEASES)
def test_a_store_of_format_1_goes_and_its_outputs_stay(tmp_path, release):
    run = unpack(tmp_path / "stored", release) / "rl"
    outputs = {path: path.read_bytes() for path in run.glob("trials/**/*") if path.is_file()}
    assert cuda_farm.Local().remove(run, yes=True).freed_bytes
    assert not (run / ".cuda-farm/store").exists()
    assert outputs == {path: path.read_bytes() for path in outputs}
    assert cuda_farm.Local().show(run).is_removed


def test_one_of_format_1_is_spared_for_a_run_in_another_folder(tmp_path):
    stored = unpack(tmp_path / "stored", "76af267")
    keys = Run.in_folder(stored / "sweep").store.all_keys()
    [removed] = cuda_farm.Local().remove(stored / "sweep", yes=True).runs
    assert removed.needed_by == [(later := Run.in_folder(stored / "sweep-again")).id]
    assert later.chain[1].store.all_keys() == keys
    cuda_farm.Local().remove(stored / "sweep-again", yes=True)
    assert list(stored.glob("sweep*/.cuda-farm/store")) == []


def test_s3_gets_a_thousand_keys_at_once_and_its_refusal_of_one_is_an_error():
    s3 = boto3.client("s3", "us-west-2", aws_access_key_id="x", aws_secret_access_key="x")
    refusal = {"Key": "run/1000", "Code": "AccessDenied", "Message": "Access Denied"}
    with Stubber(s3) as stubber:
        for numbers, reply in ((range(1000), {}), ([1000], {"Errors": [refusal]})):
            request = {"Objects": [{"Key": f"run/{n}"} for n in numbers], "Quiet": True}
            stubber.add_response("delete_objects", reply, {"Bucket": "b", "Delete": request})
        with pytest.raises(cuda_farm.FarmError, match="run/1000: AccessDenied"):
            S3Store("s3://b/run", s3).delete_all(list(map(str, range(1001))))
